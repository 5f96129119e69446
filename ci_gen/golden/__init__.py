"""Golden files, and series to verdicts. Comparisons are pure."""
