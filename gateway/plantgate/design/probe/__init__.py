"""A linear model of any twin, from step tests on it."""
