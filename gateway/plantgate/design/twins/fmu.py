"""A co-simulation FMU, of FMI 2 or 3, as a twin. An FMU is code: only `open_twin` may load one."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, Self

import fmpy
from fmpy.simulation import instantiate_fmu

from plantgate.design.twins.stepped import ProgramTwin
from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.twin import LoopShape, Signal

_STEPS_IN_AN_INTERVAL = (10, 100)  # unless the FMU asks for more, and the most that it then gets


class _Unpacked:
    """The FMU's files, for as long as an instance needs them."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, tempfile.mkdtemp(prefix="plantgate-fmu-")
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        with _running(path, "cannot be read as an FMU"):
            self.description = fmpy.read_model_description(path, validate=False)
            fmpy.extract(path, self.folder)
        if self.description.fmiVersion == "1.0" or self.description.coSimulation is None:
            cause = "is not a co-simulation FMU of FMI 2 or 3"
            raise ProblemError(Problem(str(path), "", cause, "Export it as one, with its solver."))


class FmuTwin(ProgramTwin):
    """The FMU's real outputs are the twin's inputs, and its real inputs the twin's outputs and loads."""

    def __init__(self, path: Path) -> None:
        self._files = _Unpacked(path)
        description = self._files.description
        real = [item for item in description.modelVariables if item.type in ("Real", "Float64") and not item.dimensions]
        self._set, self._got = ([item for item in real if item.causality == role] for role in ("input", "output"))
        if not (self._set and self._got):
            cause = f"has no real {'output' if self._set else 'input'}"
            raise ProblemError(
                Problem(str(path), "", cause, "Export setpoints as inputs, and measurements as outputs.")
            )
        self.inputs = tuple(map(_signal, self._got))
        nominal = {item.name: float(item.start or 0) for item in self._set}
        self._cast(tuple(map(_signal, self._set)), nominal, tuple(nominal))
        self._own_step_s = float(getattr(description.defaultExperiment, "stepSize", None) or 0)
        self._choose_step(self.interval_s)
        self._instance: Any = None
        super().__init__()

    def another(self) -> Self:
        if self._files.description.coSimulation.canBeInstantiatedOnlyOncePerProcess:
            files, self._files = self._files, _Unpacked(self._files.path)  # a second copy of its library loads apart
        else:
            files = self._files
        instance, self._instance = self._instance, None
        try:
            return super().another()
        finally:
            self._instance, self._files = instance, files

    def fit_loop(self, loop: LoopShape) -> None:
        super().fit_loop(loop)
        self._choose_step(loop.interval_s)
        self._require_whole_steps(loop.interval_s)

    def _choose_step(self, interval_s: float) -> None:
        fewest, most = _STEPS_IN_AN_INTERVAL
        if self._own_step_s and not self._files.description.coSimulation.canHandleVariableCommunicationStepSize:
            self.step_s = self._own_step_s
        else:
            asked = math.ceil(interval_s / self._own_step_s - 1e-9) if self._own_step_s else fewest
            self.step_s = interval_s / min(asked, most)

    def _restart(self, sources: dict[str, float]) -> dict[str, float]:
        """With a new instance, since many FMUs cannot reset."""
        files, self._steps = self._files, 0
        with _running(files.path, "cannot be started"):
            self._instance = _Instance(files)
            fmu = self._instance.fmu
            if files.description.fmiVersion == "2.0":
                fmu.setupExperiment(startTime=0.0)
            fmu.enterInitializationMode()
            self._write(sources)
            fmu.exitInitializationMode()
            return self._read()

    def _run(self, sources: dict[str, float]) -> dict[str, float]:
        time_s, self._steps = self._steps * self.step_s, self._steps + 1
        with _running(self._files.path, f"failed {time_s:g} s after its start"):
            self._write(sources)
            self._instance.fmu.doStep(time_s, self.step_s)
            return self._read()

    def _write(self, sources: dict[str, float]) -> None:
        self._instance.set([item.valueReference for item in self._set], [sources[item.name] for item in self._set])

    def _read(self) -> dict[str, float]:
        values = self._instance.get([item.valueReference for item in self._got])
        return {item.name: value for item, value in zip(self._got, values, strict=True)}


class _Instance:
    def __init__(self, files: _Unpacked) -> None:
        with chdir(Path.cwd()):  # FMPy changes folder to load a library, and may fail before it changes back
            self.files, self.fmu = files, instantiate_fmu(files.folder, files.description, "CoSimulation")
        kind = "Real" if files.description.fmiVersion == "2.0" else "Float64"
        self.set, self.get = getattr(self.fmu, f"set{kind}"), getattr(self.fmu, f"get{kind}")
        # The library stays loaded: unloading one that has started threads or an interpreter can crash the process.
        free = self.fmu.fmi2FreeInstance if kind == "Real" else self.fmu.fmi3FreeInstance
        weakref.finalize(self, free, self.fmu.component)


def _signal(variable: Any) -> Signal:
    def said(key: str) -> Any:
        return getattr(variable, key) or getattr(variable.declaredType, key, None)

    return Signal(variable.name, said("unit"), float(said("min") or -math.inf), float(said("max") or math.inf))


@contextmanager
def _running(path: Path, cause: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # FMPy raises the base class
        remedy = "Try it with `fmpy validate` and `fmpy simulate`."
        raise ProblemError(Problem(str(path), "", f"{cause} ({error!s:.300})", remedy)) from error
