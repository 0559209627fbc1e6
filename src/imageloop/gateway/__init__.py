"""The HTTP API and the pages. It keeps no state of its own, so several can run side by side."""
