"""What a run left, read as series."""
