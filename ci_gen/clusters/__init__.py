"""One module a scheduler."""
