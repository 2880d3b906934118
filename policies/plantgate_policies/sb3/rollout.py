"""Runs the model in its environment, and notes what passes on the plant's side of the wrappers."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from plantgate_policies.observations import Floats
from plantgate_policies.sb3.wrappers import Columns, normalises, refuse, updating_switch

STEPS = 200


def roll_out(model: Any, layers: list[Any], observed: Any, moved: Any, columns: Columns) -> tuple[Floats, Floats]:
    """For each step with a full history: the `columns` as layer `observed` gave them, and what layer `moved` got."""
    latest: dict[str, Floats] = {}
    history: list[Floats] = []
    rows, actions = [], []
    with ExitStack() as stack:

        def tap(layer: Any, method: str, name: str, pick: Callable[[Any, Any], Any]) -> None:
            original = getattr(layer, method)

            def call(*arguments: Any, **keywords: Any) -> Any:
                result = original(*arguments, **keywords)
                picked = pick(arguments, result)
                latest[name] = np.array(picked[0] if isinstance(layer, VecEnv) else picked, float).ravel()
                return result

            stack.enter_context(patch.object(layer, method, call))

        vector = isinstance(observed, VecEnv)
        tap(observed, "reset", "observation", lambda _, result: result if vector else result[0])
        tap(observed, "step_wait" if vector else "step", "observation", lambda _, result: result[0])
        tap(moved, "step_async" if isinstance(moved, VecEnv) else "step", "action", lambda arguments, _: arguments[0])
        for layer in filter(normalises, layers):
            stack.callback(setattr, layer, switch := updating_switch(layer), getattr(layer, switch))
            setattr(layer, switch, False)
        try:
            seen = layers[0].reset()
            for _ in range(STEPS + columns["lag"].max()):
                history.append(latest["observation"])
                seen, _, ended, _ = layers[0].step(model.predict(seen, deterministic=True)[0])
                if len(history) > columns["lag"].max():
                    rows.append([history[-1 - lag][source] for source, lag in columns[["source", "lag"]].tolist()])
                    actions.append(latest["action"])
                history = [] if ended[0] else history
        except Exception as error:  # the user's own code
            refuse("env", f"the rollout failed with {error!r:.200}", "Pass an environment that is open and runs.")
    if not rows:
        refuse("env", "no episode lasted long enough to fill the stacked history", "Pass one with longer episodes.")
    return np.array(rows), np.array(actions)
