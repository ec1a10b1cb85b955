"""The command line. Each module adds its commands; only `server` imports the server, and late."""
