"""The gateway that puts a learned controller on a real plant."""

__version__ = "0.1.0"
