"""The HTTP service. `app.create_app` puts it together."""
