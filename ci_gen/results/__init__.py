"""The results folder: the names in it, the format of result.json, and each job's earlier records."""
