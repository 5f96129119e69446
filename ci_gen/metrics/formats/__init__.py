"""One module for each format that metrics are read from."""
