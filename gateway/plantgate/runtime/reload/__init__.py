"""Applying a changed site file to a running gateway: what changed, whether it can work, and the switch itself."""
