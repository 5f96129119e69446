"""Golden files: reading, writing, refreshing and comparing two versions."""
