"""The demo, the starter site and the bundled examples."""
