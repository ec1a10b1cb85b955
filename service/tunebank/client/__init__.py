"""The Python client. It imports nothing of the server, so it is safe inside a training process."""
