"""What a run is and how it stands, with no I/O. The only part passed through Temporal's sandbox."""
