"""General tools that know nothing of training jobs: errors, files, YAML, git, processes and snapshots."""
