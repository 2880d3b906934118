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
