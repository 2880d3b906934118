"""What the readings of a scan say about the plant."""
