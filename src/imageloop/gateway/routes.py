"""Every router of the gateway."""

from imageloop.gateway import batch_pages, batches, events, images, pages, pictures, runs

# Under /v1, and in the OpenAPI document
API = [
    runs.router,
    events.router,
    pictures.router,
    images.router,
    batches.router,
]
PAGES = [
    pages.router,
    batch_pages.router,
]
