"""Every command and every route, on a small input and on one ten times as large."""
