"""`plantgate policy inspect`."""
