"""The OpenAPI description: FastAPI's own, with the statuses that each route can give and an example call.

An example's body has each field that has `examples`, and each required one that has a fixed set of values.
Anyone may read the description, so its examples say nothing of the site.
"""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI

from plantgate.runtime.views import LoopView
from plantgate.web import present
from plantgate.web.schemas import Refusal

Schema = dict[str, Any]

REFUSALS: dict[int | str, Schema] = {
    "4XX": {"model": Refusal, "description": "Unreadable (400), too slow (408), too large (413) or too many (429)."}
}
_NONCE = "5c0e1b7a94d2"
_IN_PATHS = {"loop": "pump", "name": "target", "id": f"pump.{_NONCE}"}
_THINGS = {"loop": "loop", "name": "input", "id": "recommendation"}


def describe(app: FastAPI) -> Schema:
    """Slow: call it from a thread, once."""
    description = app.openapi()
    for method, path, operation in _operations(description):
        _refusals_are_json(operation)
        if "4XX" in operation["responses"]:
            _add_refusals(method, operation)
        example = _example_call(method, path, operation, description["components"]["schemas"], {})
        operation["x-codeSamples"] = [{"lang": "shell", "source": example}]
    return description


def site_examples(description: Schema, views: Sequence[LoopView]) -> dict[str, str]:
    """By operation, its example call for one loop of the site: the first with an input that can be set, if any has."""
    own = _own_values(next((view for view in views if _settable(view)), views[0])) if views else {}
    return {
        operation["operationId"]: _example_call(method, path, operation, description["components"]["schemas"], own)
        for method, path, operation in _operations(description)
    }


def _settable(view: LoopView) -> list[str]:
    return [name for name, spec in view.latest.setup.inputs if spec.initial is not None]


def _own_values(view: LoopView) -> Schema:
    """By parameter or field. The input's value and the policy are those in force, since someone may paste the call."""
    loop = present.loop_state(view)
    name = next(iter(_settable(view) or loop["inputs"]))
    output, spec = next(iter(view.latest.setup.spec.outputs.items()))
    step = min(spec.max_move / 2, (spec.range[1] - spec.range[0]) / 20)
    return {
        "loop": loop["name"],
        "loops": [loop["name"]],
        "id": f"{loop['name']}.{_NONCE}",
        "name": name,
        "value": loop["inputs"][name]["value"] or 0,
        "policy": loop["policy"]["name"],
        "amplitude": {output: float(f"{step:.2g}")},
    }


def _operations(description: Schema) -> Iterator[tuple[str, str, Schema]]:
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield method, path, operation


def _refusals_are_json(operation: Schema) -> None:
    """FastAPI gives them the media type of the route's own reply."""
    for status, reply in operation["responses"].items():
        if status.startswith("4"):
            (content,) = reply["content"].values()
            reply["content"] = {"application/json": content}


def _add_refusals(method: str, operation: Schema) -> None:
    """Those that follow from the route's role, parameters and body. A route lists any others itself."""
    role = operation["security"][0]["token"][0] if "security" in operation else None
    parameters, given = operation.get("parameters", []), operation["responses"]
    things = " or ".join(_THINGS[item["name"]] for item in parameters if item["name"] in _THINGS)
    has_query = any(item["in"] == "query" for item in parameters)
    forbidden = "The CSRF token is wrong." if role == "viewer" else f"The caller's role is below {role}."
    meanings = {
        "401": role and "No token, or an unknown one.",
        "403": role and (role != "viewer" or method != "get") and forbidden,
        "404": things and f"There is no such {things}.",
        "409": parameters and "Not possible now.",
        "422": (has_query or "requestBody" in operation) and "The request is malformed.",
    }
    refusals = {status: given["4XX"] | {"description": meaning} for status, meaning in meanings.items() if meaning}
    operation["responses"] = dict(sorted((refusals | given).items()))


def _example_call(method: str, path: str, operation: Schema, shapes: Schema, own: Schema) -> str:
    in_path = {key: quote(own.get(key, usual), safe="") for key, usual in _IN_PATHS.items()}
    query = "&".join(
        f"{item['name']}={example}"
        for item in operation.get("parameters", [])
        if item["in"] == "query" and (example := _example(item["schema"], shapes, needed=item["required"])) is not None
    )
    words = ["curl" if method == "get" else f"curl -X {method.upper()}"]
    words[0] += f' "$GATEWAY{path.format_map(in_path)}{query and "?"}{query}"'
    if "security" in operation:
        words.append('-H "Authorization: Bearer $TOKEN"')
    if body := operation.get("requestBody"):
        shape = _resolved(body["content"]["application/json"]["schema"], shapes)
        fields = {
            name: own.get(name, example) if "security" in operation else example  # a login's `name` is no input's
            for name, field in shape["properties"].items()
            if (example := _example(field, shapes, needed=name in shape.get("required", ()))) is not None
        }
        words.append(f"-H 'Content-Type: application/json' -d {shlex.quote(json.dumps(fields))}")
    return " \\\n  ".join(words)


def _example(field: Schema, shapes: Schema, *, needed: bool) -> object:
    choices = field.get("examples") or (needed and _resolved(field, shapes).get("enum"))
    return choices[0] if choices else None


def _resolved(schema: Schema, shapes: Schema) -> Schema:
    """Through a reference, and past an "or null"."""
    schema = schema.get("anyOf", [schema])[0]
    shape: Schema = shapes[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return shape
