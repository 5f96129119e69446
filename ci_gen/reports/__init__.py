"""Results to terminal text, JUnit, Markdown and HTML."""
