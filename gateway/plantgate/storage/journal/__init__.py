"""The journal: every decision and event, in SQLite."""
