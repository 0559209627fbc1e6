"""How large a request's body may be, by its path."""

import re

from imageloop import pictures, tables

MB = 2**20
MOST_PICTURES = 6  # Of one request: an image, a mask and four references
BATCH_PICTURES_BYTES = 512 * MB

# Each has one more MB, for the other fields and the multipart framing.
FILES_BY_PATH = {
    r"/v1/pictures": pictures.MAX_BYTES,
    r"/v1/images/edits|/|/runs/[^/]+/rerun": MOST_PICTURES * pictures.MAX_BYTES,
    r"(/v1)?/batches(/[^/]+)?": tables.MAX_BYTES + BATCH_PICTURES_BYTES,
}


def body_limit(path: str, content_type: str) -> int:
    """Files in a form go to disk as they arrive. Any other body is held in memory, so it gets less."""
    files = next((size for pattern, size in FILES_BY_PATH.items() if re.fullmatch(pattern, path)), 0)
    if not content_type.lower().startswith("multipart/form-data"):
        files = {"/v1/pictures": pictures.MAX_BYTES, "/v1/batches": tables.MAX_BYTES}.get(path, 0)
    return files + MB
