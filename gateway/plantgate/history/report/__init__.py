"""`plantgate report`."""
