"""Improve a Q-table from what the journal holds of the real plant."""
