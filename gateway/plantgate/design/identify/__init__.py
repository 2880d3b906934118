"""Identify a process model from recorded data: read, sample, fit, judge, and write it out."""
