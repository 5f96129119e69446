"""`ci-gen explain`: finds the first tensor, value or log line in which two runs of a job differ."""
