"""The API's routes. Each parses, calls once and encodes."""
