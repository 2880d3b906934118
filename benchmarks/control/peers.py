"""Train Stable-Baselines3's SAC and PPO on a bundled plant's twin, for `make bench-control ARGS="--peers DIR"`.

    .venv-sb3/bin/python benchmarks/control/peers.py DIR reactor dead-time

Each keeps the library's defaults but for the discount, and leaves a policy folder with its CPU time beside it.
"""

import sys
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO, SAC

from plantgate.demo.starter import EXAMPLES
from plantgate.design.twins.gym import LoopEnv
from plantgate_policies.sb3 import export_sb3

STEPS = {SAC: 50_000, PPO: 100_000}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for plant in sys.argv[2:]:
        for learner, steps in STEPS.items():
            folder = Path(sys.argv[1]) / plant / learner.__name__
            env, started_s = LoopEnv(EXAMPLES / plant / "site.toml", plant), time.process_time()
            model = learner("MlpPolicy", env, gamma=0.95, seed=0).learn(steps)
            cpu_s = time.process_time() - started_s
            export_sb3(model, env, folder=folder, allow_flat=True)
            folder.with_suffix(".cpu_s").write_text(f"{cpu_s:.1f}\n")
