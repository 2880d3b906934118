"""`plantgate replay`."""
