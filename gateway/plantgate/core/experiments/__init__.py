"""Trials and step tests: what a person has asked a loop to do for a time. A loop runs at most one."""
