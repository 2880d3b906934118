"""Read a site file and all that it names, and report every problem at once."""

import hashlib
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from plantgate.config import ownership, rules
from plantgate.config.rehearsal import rehearsal_of
from plantgate.config.site import FORMAT, LoopSpec, PlantSpec, ServiceSpec, Site
from plantgate.config.templates import MAX_LOOPS, expand
from plantgate.config.values import Name
from plantgate.core.constraints import model as models
from plantgate.core.constraints.misfits import misfits, unit_misfits
from plantgate.runtime import policy_runner
from plantgate.runtime.gateway import LoadedSite
from plantgate.service.cut_files import has_lost_its_end, read_finished
from plantgate_common.files import MAX_TOML_BYTES, parse_toml, read_file, read_toml
from plantgate_common.problems import BadValueError, Problem, ProblemError, check_format, validation_problems
from plantgate_policies.apart import load_apart
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Policy
from plantgate_policies.sharing import load_shared

Spec = TypeVar("Spec", bound=BaseModel)
Loaded = TypeVar("Loaded")

_NAME = TypeAdapter(Name)
_REMEDIES = {
    "handshake": 'Give request, heartbeat and in_control, or use a recipe. A lab rig says handshake = "none".',
    "heartbeat": 'Name the counter\'s node. A plant whose controller steps none says heartbeat = "none".',
    "password": "Keep passwords out of this file: use password_env or password_file.",
}


def load_site(path: Path, running: bytes | None = None) -> LoadedSite:
    """`running` is the file as a gateway runs it, for a reload."""
    return _load(path, _Reader(path, beside_scans=running is not None), running)


def with_one_loop(loaded: LoadedSite, name: str | None) -> LoadedSite:
    try:
        return replace(loaded, site=loaded.site.with_only(name))
    except BadValueError as error:
        raise ProblemError(error.at(loaded.path)) from None


def load_rehearsal(path: Path, port: int, loop: str | None) -> LoadedSite:
    """One loop of the site, pointed at the simulator on this port."""
    return _rehearsing(load_site(path), port, loop)


def _rehearsing(real: LoadedSite, port: int, loop: str | None) -> LoadedSite:
    try:
        site = rehearsal_of(with_one_loop(real, loop).site, real.path, port)
    except BadValueError as error:
        raise ProblemError(error.at(real.path)) from None
    return replace(real, site=site, read_again=lambda: _rehearsing(real.read_again(), port, next(iter(site.loops))))


def load_draft(path: Path) -> LoadedSite:
    """For design work, which comes before the files that a site names: it has no policies, and may lack models."""
    return _load(path, _Reader(path, draft=True))


def _load(path: Path, reader: "_Reader", running: bytes | None = None) -> LoadedSite:
    content = read_file(path, MAX_TOML_BYTES) if running is None else read_finished(path, running)
    document = parse_toml(path, content)
    reader.outline(document)
    service = reader.table(ServiceSpec, "service", document.get("service", {}))
    plant_tables = _tables(document, "plants")
    plants = reader.tables(PlantSpec, "plants", plant_tables)
    loop_tables = reader.expanded(_tables(document, "loops"))
    loops = reader.tables(LoopSpec, "loops", loop_tables)

    reader.breaches(rules.service_breaches(service) if service else ())
    for name, plant in plants.items():
        reader.breaches(rules.plant_breaches(name, plant))
    reader.breaches(ownership.shared_writes(loops, plants))
    for name, loop in loops.items():
        if loop.plant not in plant_tables:
            remedy = f"Use one of: {', '.join(plant_tables)}." if plant_tables else f"Add [plants.{loop.plant}]."
            reader.breaches([(f"loops.{name}.plant", f"there is no plant {loop.plant!r}", remedy)])
        reader.breaches(rules.loop_breaches(name, loop, plants.get(loop.plant)))
        reader.breaches(rules.borrowing_breaches(name, loop, dict.fromkeys(plant_tables) | plants))
    policies, fallbacks = (
        {name: found for name, table in loop_tables.items() if (found := reader.policy(name, table, key, loops))}
        for key in ("policy", "fallback")
    )
    constraints = {name: model for name, loop in loops.items() if (model := reader.model(name, loop))}

    if reader.problems or not service:
        raise ProblemError(*dict.fromkeys(reader.problems))
    site = Site.model_construct(service=service, plants=plants, loops=loops)
    digest, may_be_cut = hashlib.sha256(content).hexdigest(), bool(running and has_lost_its_end(running, content))
    return LoadedSite(
        path, site, digest, policies, constraints, fallbacks, partial(load_site, path, content), may_be_cut
    )


def load_model(path: Path) -> models.Model:
    document = read_toml(path)
    check_format(path, document.get("format"), models.FORMAT)
    try:
        return models.Model.model_validate(document)
    except ValidationError as error:
        raise ProblemError(*validation_problems(path, error, models.Model)) from None


def _tables(document: dict[str, Any], key: str) -> dict[str, Any]:
    tables = document.get(key)
    return tables if isinstance(tables, dict) else {}


class _Reader:
    """Takes each table by itself, so that a fault in one does not hide those in the others."""

    def __init__(self, path: Path, *, draft: bool = False, beside_scans: bool = False) -> None:
        self.path, self._draft = path, draft
        self._load_policy = partial(load_shared, load=load_apart if beside_scans else load_policy)
        self.problems: list[Problem] = []
        self._files: dict[tuple[object, Path], Any] = {}

    def breaches(self, breaches: Iterable[tuple[str, str, str]]) -> None:
        self.problems += [Problem(str(self.path), *breach) for breach in breaches]

    def outline(self, document: dict[str, Any]) -> None:
        check_format(self.path, version := document.get("format", FORMAT), FORMAT)
        if version != FORMAT:
            self.breaches([("format", f"{version!r} is not a format", f"Write format = {FORMAT}.")])
        for key in sorted(document.keys() - Site.model_fields.keys()):
            self.breaches([(key, "unknown key", "The file's tables are [service], [plants.NAME] and [loops.NAME].")])
        if not _tables(document, "plants"):
            self.breaches([("plants", "names no plant", "Add [plants.NAME]. `plantgate init DIR` writes an example.")])
        if not isinstance(document.get("loops", {}), dict):
            self.breaches([("loops", "is not a table", "Write each loop as [loops.NAME].")])

    def expanded(self, tables: dict[str, Any]) -> dict[str, Any]:
        loops: dict[str, Any] = {}
        for name, table in tables.items():
            try:
                for made, loop in (
                    expand(name, table) if isinstance(table, dict) and "each" in table else [(name, table)]
                ):
                    if made in loops:
                        raise BadValueError(f"gives a second loop the name {made}", "Put a placeholder in the name.")
                    if len(loops) == MAX_LOOPS:
                        raise BadValueError(f"takes the site past {MAX_LOOPS:,} loops", "Split it between gateways.")
                    loops[made] = loop
            except BadValueError as error:
                self.problems.append(error.at(self.path, f"loops.{name}.each"))
        return loops

    def tables(self, kind: type[Spec], key: str, tables: dict[str, Any]) -> dict[str, Spec]:
        for name in tables:
            try:
                _NAME.validate_python(name)
            except ValidationError as error:
                self._report(f"{key}.{name}", error)
        return {name: spec for name, table in tables.items() if (spec := self.table(kind, f"{key}.{name}", table))}

    def table(self, kind: type[Spec], key: str, given: Any) -> Spec | None:
        try:
            return kind.model_validate(given)
        except ValidationError as error:
            self._report(key, error, kind)
            faulty = [item["loc"] for item in error.errors()]
        if any(place[-1:] in (("node",), ("initial",), ("formula",)) for place in faulty):
            return None  # dropping these would make up a problem
        # Without its faulty keys the table may still be whole enough for the rules that span keys.
        try:
            return kind.model_validate(_without(given, faulty))
        except ValidationError:
            return None

    def policy(self, name: str, table: Any, key: str, loops: dict[str, LoopSpec]) -> Policy | None:
        folder = table.get(key) if isinstance(table, dict) else None
        policy = self._once(self._load_policy, folder) if isinstance(folder, str) else None
        if policy and name in loops:
            self.breaches(policy_runner.misfits(name, loops[name], policy))
        return policy

    def model(self, name: str, loop: LoopSpec) -> models.Model | None:
        if not (loop.constraints and (model := self._once(load_model, loop.constraints.model))):
            return None
        ranges = {output: spec.range for output, spec in loop.outputs.items()}
        found = misfits(model, loop.interval_s, ranges, loop.inputs, loop.constraints.limits)
        for variables, specs in ((model.inputs, loop.outputs), (model.outputs | model.loads, loop.inputs)):
            found += unit_misfits(variables, {tag: spec.unit for tag, spec in specs.items()})
        self.breaches((f"loops.{name}.constraints.model", *misfit) for misfit in found)
        return model

    def _once(self, load: Callable[[Path], Loaded], relative: str) -> Loaded | None:
        """Loops that name the same files share one copy."""
        path = self.path.parent / relative
        if self._draft and (load is self._load_policy or not path.exists()):
            return None
        if (load, path) not in self._files:
            try:
                self._files[load, path] = load(path)
            except ProblemError as error:
                self._files[load, path] = None
                self.problems += error.problems
        loaded: Loaded | None = self._files[load, path]
        return loaded

    def _report(self, key: str, error: ValidationError, kind: type[BaseModel] | None = None) -> None:
        for item, found in zip(error.errors(), validation_problems(self.path, error, kind), strict=True):
            if item["type"] == "default_factory_not_called":
                continue
            special = item["type"] in ("missing", "extra_forbidden") and len(item["loc"]) == 1
            remedy = _REMEDIES.get(found.key, found.remedy) if special else found.remedy
            self.breaches([(f"{key}.{found.key}".rstrip("."), found.cause, remedy)])


def _without(table: Any, places: Iterable[tuple[int | str, ...]]) -> Any:
    table = deepcopy(table)
    for place in places:
        parent, last = None, None
        item = table
        for step in place:
            if isinstance(item, dict) and step in item:
                parent, last, item = item, step, item[step]
            else:
                break
        if parent is not None and not (isinstance(item, dict) and last != place[-1]):
            del parent[last]
    return table
