"""One module for each format that metrics are read from, and the means to find and detect formats."""
