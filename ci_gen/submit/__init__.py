"""One script through a scheduler: attempts, watching, the workspace, cancelling."""
