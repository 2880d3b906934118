"""Tokens, users and console logins."""
