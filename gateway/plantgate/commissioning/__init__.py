"""Prove a site against its live plant: `check` and `drill`."""
