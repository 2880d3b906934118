"""Keeps the process itself inside limits, by predicting it with a model."""
