"""The trends that the console draws."""
