"""An attempt's files to a cause and verdicts."""
