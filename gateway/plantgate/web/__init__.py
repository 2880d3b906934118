"""REST, the console and metrics."""
