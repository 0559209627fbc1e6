"""The loop and its decisions. Deterministic: all I/O is in `activities`."""
