"""What a run is and how it stands, with no I/O."""
