"""The database, on SQLite or PostgreSQL. It knows no file format.

A function that takes a `Store` owns its transaction and has committed when it returns. One that
takes a `Transaction` works inside its caller's.
"""
