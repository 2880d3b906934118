"""The PI with the least IAE on the true plant, in the very trials that it is scored on, with no regard for margins."""

import copy
from dataclasses import replace

import numpy as np
from scipy.optimize import differential_evolution

from plantgate.design.scenarios.scenario import Scenario
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.tune import Pairing, pi_document, pi_losses, tune
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy


def best_pi(source: ScenarioSource, trials: Scenario) -> Policy:
    pairings, free = list(tune(source).pairings), copy.copy(source)
    free.objective = replace(source.objective, steps={**source.objective.steps, **dict.fromkeys(source.limits, np.inf)})
    robust = np.array([(pairing.kp, pairing.ki) for pairing in pairings])

    def errors(logarithms: Floats) -> Floats:
        return pi_losses(free, trials, pairings, robust * np.exp(logarithms.T.reshape(-1, *robust.shape)))

    bounds = [(-3, 3)] * robust.size
    found = differential_evolution(
        errors, bounds, maxiter=30, seed=0, polish=False, vectorized=True, updating="deferred"
    )
    gains = (robust * np.exp(found.x.reshape(robust.shape))).tolist()
    best = tuple(Pairing(*pairing[:2], *pair) for pairing, pair in zip(pairings, gains, strict=True))
    return build_policy(pi_document(source, best))
