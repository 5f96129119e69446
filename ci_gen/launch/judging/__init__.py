"""From the files that an attempt left to its cause and its verdicts."""
