"""Contract tests that the author of a plug-in can run with pytest."""
