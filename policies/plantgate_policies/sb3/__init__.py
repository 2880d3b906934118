"""A policy folder from a Stable-Baselines3 model, in one call from the training script. Needs `plantgate[sb3]`."""

from plantgate_policies.sb3.export import export_sb3

__all__ = ["export_sb3"]
