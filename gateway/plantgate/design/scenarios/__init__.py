"""The one source of scenarios for tuning, training and evaluation. `source` says how to use it."""
