"""Find a site's state folder, for commands that need nothing else: they start sooner, and work with a broken policy."""

from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from plantgate.config.rehearsal import STATE_SUFFIX
from plantgate.config.site import ServiceSpec
from plantgate_common.files import read_toml
from plantgate_common.problems import Problem, ProblemError, validation_problems


def state_dir_of(path: Path) -> Path:
    if path.name.endswith(STATE_SUFFIX) and not path.is_file():
        return path
    document = read_toml(path)
    if "plants" not in document:
        raise ProblemError(Problem(str(path), "plants", "is missing", "Check that this is a site file."))
    try:
        return path.parent / ServiceSpec.model_validate(document.get("service", {})).state_dir
    except ValidationError as error:
        found = validation_problems(path, error, ServiceSpec)
        raise ProblemError(*(replace(each, key=f"service.{each.key}".rstrip(".")) for each in found)) from None
