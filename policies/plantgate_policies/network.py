"""Networks in ONNX: normalise, run, and turn the model's output into actions in plant units."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.manifest import ActionSpec, Manifest
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Batch, Proposals, Rule

MAX_MEMORY_VALUES = 1_000_000
_REPEATS = 8  # for randomness that no operator's name gives away, such as dropout left on
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}

Tensor = NDArray[Any]


class _Port(NamedTuple):
    name: str
    shape: tuple[int, ...]  # for one question: an axis of free length is 1
    dtype: type


def _shape(argument: Any) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else 1 for size in argument.shape)


def _next_names(state: str) -> set[str]:
    """What exporters call the output that feeds a recurrent input."""
    stem = state.removesuffix("in").removesuffix("0").rstrip("_")
    usual = {stem + ending for ending in ("_out", "out", "n", "_n", "1", "_1", "_next", "_new")}
    return {*usual, f"next_{stem}", f"new_{stem}", re.sub(r"(?<![a-z])in(?=(s|put)?(?![a-z]))", "out", state)}


def spare_outputs(manifest: Manifest, files: PolicyFiles) -> list[str]:
    """The outputs that could hold the actions: all but the value and the recurrent state."""
    from plantgate_policies.onnx_file import read_model

    graph = read_model(manifest.file, files).graph
    taken = {name for item in graph.input[1:] for name in _next_names(item.name)}
    if manifest.memory is not None:
        taken = set(manifest.memory.values())
    return [item.name for item in graph.output if item.name not in {*taken, manifest.value_output}]


class Network(Rule):
    def __init__(self, manifest: Manifest, files: PolicyFiles) -> None:
        # Importing onnx holds up every thread for half a second. A gateway that takes a network over can do without.
        from plantgate_policies.onnx_file import random_operator, read_model

        self._manifest = manifest
        self._manifest_path = files.manifest_path
        model = read_model(manifest.file, files)
        self._model = model.SerializeToString()
        self._session = self._start(self._model)
        self._input, self._memory_inputs = self._find_inputs()
        self.recurrent = bool(self._memory_inputs)
        self._outputs = self._find_outputs()
        for name in (self._outputs[0], *self._outputs[len(self._outputs) - len(self._memory_inputs) :]):
            if operator := random_operator(model, name):
                raise self._random(f"the model's output {name} rests on random numbers ({operator})")
        self._mean = np.array([item.mean for item in manifest.observations])
        self._std = np.array([item.std for item in manifest.observations])
        self._clip = np.array([item.clip or np.inf for item in manifest.observations])
        self._try_out()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._session = self._start(self._model)

    def propose(self, batch: Batch) -> Proposals:
        inputs = ((batch.observations - self._mean) / self._std).clip(-self._clip, self._clip).astype(self._input.dtype)
        overflowed = np.flatnonzero(~np.isfinite(inputs).all(axis=1))
        inputs[overflowed] = 0
        results, memories = self._run(inputs, batch.memories)
        flat = [result.reshape(len(inputs), -1).astype(float, copy=False) for result in results]
        actions = self._to_actions(flat[0][:, self._manifest.action_columns or slice(None)])
        refusals = {
            index: ("invalid", f"the model gave {flat[0][index].tolist()!s:.80}, which is not a usable action")
            for index in np.flatnonzero(~np.isfinite(flat[0]).all(axis=1) | np.isnan(actions).any(axis=1)).tolist()
        }
        for state in flat[len(flat) - len(self._memory_inputs) :]:
            for index in np.flatnonzero(~np.isfinite(state).all(axis=1)).tolist():
                refusals[index] = ("invalid", "the model's recurrent state is not finite")
        for index in overflowed.tolist():
            refusals[index] = ("invalid", "an observation is too large for the model's number type")
        values = flat[1].max(axis=1) if self._manifest.value_output else None
        return Proposals(actions, values, memories, refusals)

    def _run(self, inputs: Tensor, memories: Sequence[object]) -> tuple[list[Tensor], Sequence[object] | None]:
        """Each output for all rows, and each row's next memory. A row that the model fails on spoils no other."""
        if self._batched:
            with suppress(Exception):
                return self._run_together(inputs), None
        runs = []
        for row, memory in zip(inputs, memories, strict=True):
            try:
                runs.append(self._run_one(row, memory))
            except Exception:
                runs.append(self._failed_run)
        results = [np.array(result) for result in zip(*runs, strict=True)]
        if not self.recurrent:
            return results, None
        return results, [tuple(run[-len(self._memory_inputs) :]) for run in runs]

    def _run_one(self, row: Tensor, memory: object) -> list[Tensor]:
        feed = {self._input.name: row.reshape(self._input.shape)}
        for index, port in enumerate(self._memory_inputs):
            state = memory[index] if isinstance(memory, tuple) else np.zeros(port.shape, port.dtype)
            feed[port.name] = state.reshape(port.shape)
        results: list[Tensor] = self._session.run(self._outputs, feed)
        return results

    def _run_together(self, inputs: Tensor) -> list[Tensor]:
        results: list[Tensor] = self._session.run(
            self._outputs, {self._input.name: inputs.reshape(-1, *self._input.shape[1:])}
        )
        return results

    def _to_actions(self, output: Floats) -> Floats:
        actions = self._manifest.actions
        sizes = [len(action.values) if action.values else 1 for action in actions]
        if output.shape[1] == len(actions):
            columns = list(output.T)
        elif output.shape[1] == sum(sizes):
            parts = np.split(output, np.cumsum(sizes)[:-1], axis=1)
            columns = [part.argmax(axis=1) if part.shape[1] > 1 else part[:, 0] for part in parts]
        else:
            index = output[:, 0]
            index = np.where((index >= 0) & (index < math.prod(sizes)), index, np.nan)
            columns = [index // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes[:-1])]
            columns.append(index % sizes[-1])
        return np.stack([_in_plant_units(*pair) for pair in zip(actions, columns, strict=True)], axis=1)

    def _refusal(self, key: str, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(str(self._manifest_path), key, cause, remedy))

    def _random(self, cause: str) -> ProblemError:
        remedy = "Export it without sampling or dropout, or name a deterministic output in action_output."
        return self._refusal("file", cause, remedy)

    def _start(self, model: bytes) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # errors come back as exceptions
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            _raise_if_out_of_memory(error)
            cause = f"onnxruntime cannot load {self._manifest.file}: {error!s:.300}"
            raise self._refusal("file", cause, "Export it again, with standard operators only.") from None

    def _find_inputs(self) -> tuple[_Port, list[_Port]]:
        """The input for the observations, and those for recurrent state."""
        arguments = self._session.get_inputs()
        if others := [f"{item.name} is {item.type}" for item in arguments if item.type not in _TYPES]:
            raise self._refusal("file", f"the model's input {others[0]}", "Export it with inputs of floats only.")
        ports = {item.name: _Port(item.name, _shape(item), _TYPES[item.type]) for item in arguments}
        named = list(ports)[1:] if self._manifest.memory is None else list(self._manifest.memory)
        rest = [port for name, port in ports.items() if name not in named]
        if len(rest) != 1 or not set(named) <= set(ports):
            cause = f"the model's inputs are {', '.join(ports) or 'none'}"
            raise self._refusal("memory", cause, "Name every input but the one that takes the observations.")
        if (takes := math.prod(rest[0].shape)) != (given := len(self._manifest.observations)):
            cause = f"the model takes {takes} (shape {list(rest[0].shape)}), and the manifest lists {given}"
            raise self._refusal("observations", cause, "List those that it was trained on, in the same order.")
        if sum(math.prod(ports[name].shape) for name in named) > MAX_MEMORY_VALUES:
            cause = f"the recurrent state has more than {MAX_MEMORY_VALUES:,} values"
            raise self._refusal("file", cause, "Make the network smaller.")
        return rest[0], [ports[name] for name in named]

    def _find_outputs(self) -> list[str]:
        """The action, the value if the manifest names one, then the next state for each recurrent input."""
        manifest = self._manifest
        shapes = {item.name: _shape(item) for item in self._session.get_outputs()}
        chosen = [("action_output", manifest.action_output or next(iter(shapes), ""))]
        if manifest.value_output:
            chosen.append(("value_output", manifest.value_output))
        if manifest.memory is None:
            spare = {name: shape for name, shape in shapes.items() if name not in dict(chosen).values()}
            chosen += [("memory", self._next_state(port, spare)) for port in self._memory_inputs]
        else:
            chosen += [("memory", name) for name in manifest.memory.values()]
        for key, name in chosen:
            if name not in shapes:
                raise self._refusal(key, f"the model has no output {name!r}", f"Use one of: {', '.join(shapes)}.")
        return [name for _, name in chosen]

    def _next_state(self, port: _Port, outputs: dict[str, tuple[int, ...]]) -> str:
        """Pairs them by name. Their order alone would be a guess."""
        fitting = [name for name, shape in outputs.items() if math.prod(shape) == math.prod(port.shape)]
        alike = [name for name in fitting if name in _next_names(port.name)]
        if len(alike) == 1:
            return alike[0]
        cause = f"it is not clear which output is the next value of the model's input {port.name}"
        raise self._refusal("memory", cause, f'Write memory = {{ {port.name} = "its output" }} for each such input.')

    def _try_out(self) -> None:
        """Runs the model, since declared shapes may be vague, and finds whether rows can go through it together."""
        probe: Tensor = np.linspace(-1, 1, 3 * len(self._mean)).reshape(3, -1).astype(self._input.dtype)
        try:
            runs = [self._run_one(row, None) for row in probe]
            alone = [np.array(result, float).reshape(3, -1) for result in zip(*runs, strict=True)]
            self._run_one(probe[0], tuple(runs[0][len(runs[0]) - len(self._memory_inputs) :]))
            again = [self._run_one(probe[0], None)[0] for _ in range(_REPEATS)]
        except Exception as error:
            _raise_if_out_of_memory(error)
            raise self._refusal("file", f"the model does not run: {error!s:.300}", "Export it again.") from None
        if not all(np.allclose(result, runs[0][0], equal_nan=True) for result in again):
            raise self._random("the model answers the same observations differently, so it rests on random numbers")
        self._failed_run = [np.full(result.shape, np.nan) for result in runs[0]]
        self._check_width(alone[0].shape[1])
        try:
            self._batched = not self.recurrent and all(
                np.allclose(together.reshape(3, -1), single, rtol=1e-4, atol=1e-5)
                for together, single in zip(self._run_together(probe), alone, strict=True)
            )
        except Exception:  # the batch axis is fixed, here or deeper in the graph
            self._batched = False

    def _check_width(self, width: int) -> None:
        actions, holder = self._manifest.actions, f"the model's output {self._outputs[0]}"
        if columns := self._manifest.action_columns:
            if max(columns) >= width or len(set(columns)) < len(columns):
                remedy = f"List each column once, from 0 to {width - 1}."
                raise self._refusal("action_columns", f"{holder} has {width} numbers", remedy)
            width, holder = len(columns), "action_columns"
        scores = sum(len(action.values) if action.values else 1 for action in actions)
        if width not in (len(actions), scores) and not (width == 1 and all(action.values for action in actions)):
            wanted = f"{len(actions)}" + (f", or {scores} with a score for each value" if scores > len(actions) else "")
            cause = f"{holder} has {width} numbers, and the actions need {wanted}"
            if width == 2 * scores and not columns:
                remedy = f"If it holds means and then their spreads, write action_columns = {list(range(scores))}."
                raise self._refusal("action_columns", cause, f"{remedy} Otherwise list each of the model's actions.")
            raise self._refusal("actions", cause, "List the model's actions in order, or set action_output.")


def _raise_if_out_of_memory(error: Exception) -> None:
    if isinstance(error, MemoryError) or re.search("bad_alloc|Failed to allocate", str(error)):
        raise MemoryError from None


def _in_plant_units(action: ActionSpec, raw: Floats) -> Floats:
    if action.values:
        is_index = (raw >= 0) & (raw < len(action.values)) & (raw == np.floor(raw))
        return np.where(is_index, np.array(action.values)[np.where(is_index, raw, 0).astype(int)], np.nan)
    if action.scale:
        return np.interp(raw, action.scale.source, action.scale.to)
    return raw.clip(*action.clip or (-np.inf, np.inf))
