"""The scan task of each plant, and the ports through which it reaches the world."""
