"""Small process models whose predictions can be worked out by hand."""

from plantgate.core.constraints.model import Model


def output(effects, past=None, **changes):
    """`effects` maps each input to its gain, or to a whole effect."""
    effects = {name: e if isinstance(e, dict) else {"coefficients": [[e]]} for name, e in effects.items()}
    bounds = {"unit": "kPa", "range": [0, 100], "noise": [0.1, 0.1], "gain_error": 0.2, "max_offset": 30}
    return bounds | {"constant": 0, "past": past or {}, "effects": effects} | changes


def document(outputs, covered=(0, 100)):
    inputs = {name: {"range": covered} for item in outputs.values() for name in item["effects"]}
    return {"format": 1, "period_s": 5, "inputs": inputs, "outputs": outputs}


def model(outputs, covered=(0, 100)):
    return Model.model_validate(document(outputs, covered))


STATIC = model({"y": output({"u": 1})})
LAG = model({"y": output({"u": 0.1}, {"y": [0.9]})})


def of_paths(paths, period_s=1, loads=(), covered=(0, 100), **changes):
    """A model of format 2 with one output, y. Every source rests at 50."""
    bounds = {"range": [0, 100], "noise": [0.1, 0.1], "gain_error": 0.2, "max_offset": 30}
    sources = {name: {"range": covered, "rest": 50} for name in paths}
    return Model.model_validate(
        {
            "format": 2,
            "period_s": period_s,
            "inputs": {name: item for name, item in sources.items() if name not in loads},
            "loads": {name: sources[name] for name in loads},
            "outputs": {"y": bounds | {"paths": paths} | changes},
        }
    )


LEVEL = of_paths({"u": {"gain": -0.02, "integrates": True}, "d": {"gain": 0.02, "integrates": True}}, loads=["d"])
