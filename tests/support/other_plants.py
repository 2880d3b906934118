"""Plants unlike the bundled ones, as models, each with a loop for it."""

from plantgate.config.site import LoopSpec
from plantgate.core.constraints.model import Model
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import SiteLoop, bind
from plantgate.design.twins.identified import IdentifiedTwin


def plant(outputs, *, interval_s, span=(0, 100), valid=(0, 200), noise=0.1, targets=None, **more):
    """`outputs` maps each measurement to its paths. A source whose name starts with d is a measured load."""
    names = list(dict.fromkeys(name for paths in outputs.values() for name in paths))
    loads, width = [name for name in names if name.startswith("d")], span[1] - span[0]
    usual = {"range": (span[0] + 0.3 * width, span[1] - 0.3 * width)}
    common = {"range": valid, "noise": [noise, noise], "gain_error": 0.2, "max_offset": 1e9}
    model = Model(
        format=2,
        period_s=interval_s,
        inputs={name: {"range": span} for name in names if name not in loads},
        loads=dict.fromkeys(loads, usual),
        outputs={name: common | {"paths": paths} for name, paths in outputs.items()},
    )
    targets = list(outputs) if targets is None else targets
    read = {"node": "s=In", "unit": "K", "valid": valid}
    inputs = {name: read | ({"target": f"{name}_target"} if name in targets else {}) for name in outputs}
    inputs |= {f"{name}_target": read for name in targets} | dict.fromkeys(loads, read | {"valid": span})
    for name, changes in more.pop("inputs", {}).items():
        inputs[name] = inputs[name] | changes
    written = {"node": "s=Out", "readback": "s=Back", "unit": "%", "range": span, "max_move": width / 10}
    outputs = dict.fromkeys(model.inputs, written)
    return model, LoopSpec(
        plant="p", policy="x", interval_s=interval_s, handshake=None, inputs=inputs, outputs=outputs, **more
    )


def lag(gain, *lags_s, late_s=0, **more):
    return {"gain": gain, "lags_s": lags_s, "dead_time_s": late_s, **more}


PLANTS = {
    "late": plant({"y": {"u": lag(-1.2, 12, late_s=45), "d": lag(0.7, 30, late_s=50)}}, interval_s=5),
    "slow": plant({"y": {"u": lag(3e4, 5400, 900, late_s=300)}}, interval_s=30, span=(1, 3), valid=(0, 2e5), noise=50),
    "noisy": plant({"y": {"u": lag(1e-4, 40, late_s=4)}}, interval_s=2, valid=(0, 0.02), noise=2e-4),
    "integrating": plant(
        {"y": {"u": lag(-0.004, 20, late_s=25, integrates=True), "d": lag(0.003, integrates=True)}}, interval_s=10
    ),
    "crossed": plant(
        {
            "y": {"u": lag(0.4, 50, late_s=10), "v": lag(-1, 30, late_s=5)},
            "z": {"u": lag(1.5, 40, late_s=5), "v": lag(0.8, 70, late_s=15)},
        },
        interval_s=5,
    ),
    "inverse": plant({"y": {"u": lag(1, 40, 15, lead_s=-25)}}, interval_s=4),
    "ringing": plant({"y": {"u": lag(1, 10, damping=0.3, late_s=4)}}, interval_s=2),
    "bent": plant({"y": {"u": lag(1, 20, late_s=10, bend=[0.008])}}, interval_s=5),
    "thrifty": plant(
        {"y": {"u": lag(1, 30, late_s=5), "v": lag(0.8, 20, late_s=5)}, "z": {"v": lag(1, 25)}},
        interval_s=5,
        targets=["y"],
        inputs={"z": {"trip_above": 130}},
        objective={"cost_per_hour": "3 * u + v"},
    ),
}


def source_of(name):
    model, spec = PLANTS[name]
    return ScenarioSource(bind(IdentifiedTwin(model), SiteLoop("site.toml", name, spec, None)))
