"""The files that `ci-gen init` writes."""
