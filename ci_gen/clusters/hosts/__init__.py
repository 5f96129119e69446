"""The machine that has a cluster's commands and files: this one, or one behind SSH."""
