"""One plant as each kind of twin that users bring: temperature = 20 + 0.8 valve - flow, with a lag of 20 s."""

import math
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

SITE = """
[plants.dcs]
endpoint = "opc.tcp://127.0.0.1:4840"
namespace = "urn:works"
heartbeat = "none"

[loops.heater]
plant = "dcs"
policy = "pi"
interval_s = 5
handshake = "none"

[loops.heater.inputs]
temperature = { node = "s=T", unit = "degC", valid = [0, 150], target = "wanted" }
wanted = { node = "s=W", unit = "degC", valid = [30, 90] }
flow = { node = "s=F", unit = "m3/h", valid = [0, 40] }

[loops.heater.outputs]
valve = { node = "s=V", readback = "s=R", unit = "%", range = [10, 90], max_move = 10 }
"""

PI = """
format = 1
kind = "pid"
interval_s = 5
kp = 1.0
ki = 0.3
observations = [{ name = "error", input = "wanted", minus = "temperature", unit = "degC" }]
actions = [{ output = "valve", unit = "%", type = "delta" }]
"""

MODEL = """
format = 2
period_s = 2
inputs.valve = { unit = "%", range = [20, 80] }
loads.flow = { unit = "m3/h", range = [5, 15] }

[outputs.temperature]
unit = "degC"
range = [30, 80]
rest = 50
noise = [0.1, 0.1]
gain_error = 0.2
max_offset = 35
paths.valve = { gain = 0.8, lags_s = [20] }
paths.flow = { gain = -1, lags_s = [20] }
"""


def write_site(folder, text=SITE, policy=PI):
    (folder / "pi").mkdir(exist_ok=True)
    (folder / "pi/policy.toml").write_text(policy)
    (folder / "site.toml").write_text(text)
    return folder / "site.toml"


class Unnamed(gymnasium.Env):
    """It starts cold, and its episodes are short."""

    observation_space = spaces.Box(np.float32([-100, 0]), np.float32([200, 40]))
    action_space = spaces.Box(0, 100, (1,))
    flow = 10.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.steps = 20.0, 0
        return self.observe(), {}

    def step(self, action):
        steady = 20 + 0.8 * float(action[0]) - self.flow
        self.temperature, self.steps = steady + (self.temperature - steady) * math.exp(-5 / 20), self.steps + 1
        return self.observe(), 0.0, False, self.steps >= 10, {}

    def observe(self):
        return np.float32([self.temperature, self.flow])


class Named(Unnamed):
    metadata = {"step_s": 5, "units": {"temperature": "degC"}, "nominal": {"flow": 10}}  # noqa: RUF012
    observation_space = spaces.Dict(temperature=spaces.Box(-100, 200, ()))
    action_space = spaces.Dict(valve=spaces.Box(0, 100, ()), flow=spaces.Box(0, 40, ()))

    def step(self, action):
        self.flow = float(action["flow"])
        return super().step([action["valve"]])

    def observe(self):
        return {"temperature": np.float32(self.temperature)}


class Noisy(Unnamed):
    def observe(self):
        return super().observe() + self.np_random.normal(0, 0.2, 2)


class Integrating(Unnamed):
    def step(self, action):
        self.temperature = min(200, self.temperature + 0.1 * (float(action[0]) - 30))
        return self.observe(), 0.0, False, False, {}


class Scaled(Unnamed):
    action_space = spaces.Box(-1, 1, (1,))


class Broken(Unnamed):
    def step(self, action):
        return 1 / 0


def build_fmu(folder, version=2):
    import fmpy

    if not (compiler := shutil.which("cc")):
        pytest.skip("needs a C compiler")
    library, source = folder / f"tank{fmpy.sharedLibraryExtension}", Path(__file__).with_name("tank_fmu.c")
    header, code = (Path(fmpy.__file__).parent / f"c-code/fmi{version}Functions.h").read_text(), source.read_text()
    for name in re.findall(r"#define (fmi\w+) +fmi.FullName", header):  # FMPy looks for every function of the standard
        code += "" if f"{name}(" in code else f"int {name}(void) {{ return 3; }}\n"
    command = [compiler, "-shared", "-fPIC", f"-DFMI{version}", "-x", "c", "-", "-lm", "-o", library]
    subprocess.run(command, input=code, text=True, check=True)
    variables = ""
    for reference, (name, causality, more) in enumerate(
        [
            ("valve", "input", 'unit="%" start="50" min="0" max="100"'),
            ("flow", "input", 'unit="m3/h" start="10"'),
            ("temperature", "output", 'unit="degC"'),
        ]
    ):
        head = f'name="{name}" valueReference="{reference}" causality="{causality}"'
        variables += (
            f"<ScalarVariable {head}><Real {more}/></ScalarVariable>" if version == 2 else f"<Float64 {head} {more}/>"
        )
    description = f"""<fmiModelDescription fmiVersion="{version}.0" modelName="tank" guid="1" instantiationToken="1">
        <CoSimulation modelIdentifier="tank" canHandleVariableCommunicationStepSize="true"/>
        <ModelVariables>{variables}</ModelVariables><ModelStructure/></fmiModelDescription>"""
    with zipfile.ZipFile(folder / "tank.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", description)
        archive.write(library, f"binaries/{fmpy.platform if version == 2 else fmpy.platform_tuple}/{library.name}")
    return folder / "tank.fmu"
