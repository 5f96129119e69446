"""Creates the files that `ci-gen init` adds to a repository."""
