"""From a policy folder to a policy that has given its known answers."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from plantgate_common.files import MAX_TOML_BYTES, parse_toml
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies import linear, neural, pid, qtable
from plantgate_policies.files import PolicyFiles
from plantgate_policies.known_answers import MAX_KNOWN_ANSWERS_BYTES, check_known_answers
from plantgate_policies.manifest import MANIFEST_NAME, Manifest, parse_manifest
from plantgate_policies.policy import Policy, Rule

MAKE_IT_SMALLER = "Check that these are the right files, or make the policy smaller."


def load_policy(folder: Path) -> Policy:
    with suppress(MemoryError):
        return load_from(PolicyFiles(policy_folder(folder)))
    raise ProblemError(Problem(str(folder), "", "needs more memory than it can be given", MAKE_IT_SMALLER))


def policy_folder(folder: Path) -> Path:
    """Its manifest may be named in its place."""
    if folder.name == MANIFEST_NAME and folder.is_file():
        folder = folder.parent
    if not folder.is_dir():
        remedy = f"Give the folder that holds {MANIFEST_NAME}; `plantgate policy import` makes one."
        raise ProblemError(Problem(str(folder), "", "is not a policy folder", remedy))
    return folder


def load_from(files: PolicyFiles) -> Policy:
    document = parse_toml(files.manifest_path, files.read(MANIFEST_NAME, "", MAX_TOML_BYTES))
    manifest = parse_manifest(files.manifest_path, document)
    problems: list[Problem] = []
    try:
        manifest, rule = load_rule(manifest, files)
    except ProblemError as error:
        problems += error.problems
    try:
        name = manifest.known_answers
        known_answers = files.read(name, "known_answers", MAX_KNOWN_ANSWERS_BYTES) if name else b""
    except ProblemError as error:
        problems += error.problems
    if problems:
        raise ProblemError(*problems)
    policy = Policy(document, manifest, rule, files)
    if name:
        policy.known_observations = check_known_answers(policy, files.folder / name, known_answers)
    return policy


def load_rule(manifest: Manifest, files: PolicyFiles) -> tuple[Manifest, Rule]:
    match manifest.kind:
        case "qtable":
            return manifest, qtable.load(manifest, files)
        case "linear":
            return manifest, linear.load(manifest, files)
        case "pid":
            return pid.load(manifest, files)
        case "neural":
            return manifest, neural.load(manifest, files)
        case "onnx":
            require_onnx(files)
            from plantgate_policies.network import Network

            return manifest, Network(manifest, files)


def require_onnx(files: PolicyFiles) -> None:
    if not (find_spec("onnxruntime") and find_spec("onnx")):
        remedy = "Install it: pip install 'plantgate[onnx]'"
        raise ProblemError(Problem(str(files.manifest_path), "kind", "ONNX support is not installed", remedy))
