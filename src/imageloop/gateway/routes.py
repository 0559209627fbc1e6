"""Every router of the gateway."""

from imageloop.gateway import events, images, pages, pictures, runs

# Under /v1, and in the OpenAPI document
API = [
    runs.router,
    events.router,
    pictures.router,
    images.router,
]
PAGES = [
    pages.router,
]
