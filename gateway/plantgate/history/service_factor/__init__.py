"""The service factor: how much of the time the gateway had each loop, and why it did not."""
