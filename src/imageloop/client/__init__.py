"""The Python client."""

from imageloop.client.client import Client, draw, new_id

__all__ = ["Client", "draw", "new_id"]
