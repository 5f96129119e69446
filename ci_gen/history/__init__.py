"""What earlier runs measured: the store, and what can be found in it."""
