"""The site file: pure types and rules."""
