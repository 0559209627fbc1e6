"""A table of requests, drawn into a folder."""
