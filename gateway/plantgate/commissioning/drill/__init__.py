"""`plantgate drill`."""
