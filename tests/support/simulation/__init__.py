"""The real runtime, run from a seed against a simulated network, disk and DCS on a virtual clock. Start at `run.py`."""
