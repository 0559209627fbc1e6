"""A real Temporal server on a SQLite file, shared by the commands that run at once."""
