"""Work that needs no live plant: evaluate, identify, replay, report."""
