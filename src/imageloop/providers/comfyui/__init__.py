"""ComfyUI: its graphs, its HTTP API, and the generator made of the two."""
