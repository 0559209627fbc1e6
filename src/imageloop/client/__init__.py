"""The Python client."""

from imageloop.client.client import Client, new_id

__all__ = ["Client", "new_id"]
