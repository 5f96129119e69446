"""Golden files, which hold a test's expected values: reading, refreshing, writing and comparing them."""
