"""Every published route is held to the API page's standard, a new one too."""

import shlex
from itertools import pairwise

import pytest

from support.policies import copy_policy, edit_manifest
from support.sites import INTERVAL_S
from support.web import served

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def operations(web):
    paths = (await web.anonymous.get("/openapi.json")).json()["paths"]
    return {f"{method.upper()} {path}": each for path, methods in paths.items() for method, each in methods.items()}


def untyped(schema, place):
    """Each place in a schema at which anything at all may stand."""
    inner = schema.get("properties", {}) | dict(enumerate(schema.get("anyOf", []) + schema.get("prefixItems", [])))
    inner |= {key: schema[key] for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict)}
    if not (inner or {"$ref", "enum", "const"} & schema.keys()) and schema.get("type") in (None, "object", "array"):
        yield place
    for key, part in inner.items():
        yield from untyped(part, f"{place}.{key}")


async def test_every_body_parameter_and_reply_has_a_real_type(web):
    schemas = (await web.anonymous.get("/openapi.json")).json()["components"]["schemas"]
    for route, operation in (await operations(web)).items():
        assert operation.get("description"), f"{route} needs a docstring"
        schemas |= {f"{route} {item['name']}": item["schema"] for item in operation.get("parameters", [])}
        for part, message in (operation["responses"] | {"body": operation.get("requestBody", {})}).items():
            assert message.get("content") or part in ("204", "body"), f"{route} does not say what its {part} holds"
            schemas |= {f"{route} {part}": each.get("schema", {}) for each in message.get("content", {}).values()}
    assert [place for name, schema in schemas.items() for place in untyped(schema, name)] == []


async def test_a_route_names_its_role_and_only_the_statuses_that_it_can_give(web):
    routes = await operations(web)
    for route, role, statuses in (
        ("GET /api/v1/loops", "viewer", "200 401 4XX"),
        ("PUT /api/v1/loops/{loop}/mode", "operator", "200 401 403 404 409 422 4XX"),
        ("POST /api/v1/site/reload", "engineer", "200 401 403 409 4XX"),
    ):
        assert (routes[route]["security"], " ".join(routes[route]["responses"])) == ([{"token": [role]}], statuses)


def rename(site):
    """The first loop has no input that can be set, and the second has none of the usual names."""
    first, second = site["loops"].pop("pump"), site["loops"].pop("pump2")
    first["inputs"]["target"] = {"node": "s=PIC101.SP", "unit": "kPa", "valid": [0, 45]}
    second["inputs"]["wanted"] = second["inputs"].pop("target") | {"initial": 12, "valid": [3, 20]}
    second["inputs"]["pressure"]["target"] = "wanted"
    site["loops"] = {"feed": first, "booster": second | {"policy": "policies/kim's"}}


@pytest.mark.parametrize("own", [False, True])
async def test_every_example_call_is_understood_with_the_role_that_it_names(tmp_path, own):
    edit_manifest(
        copy_policy(tmp_path / "policies/kim's", interval_s=INTERVAL_S), '^minus = "target"', 'minus = "wanted"'
    )
    async with served(tmp_path, rename if own else None, pumps=1 + own) as web:
        examples = (await web.viewer.get("/docs/examples")).json()
        if own:
            assert "pump" not in str(examples)
            for named in ("/booster/inputs/wanted", '"value": 12', '"amplitude": {"speed": 2.2}', "kim"):
                assert named in "".join(examples.values())
            assert (await web.anonymous.get("/docs/examples")).status_code == 401
            assert "booster" not in (await web.anonymous.get("/openapi.json")).text
        for route, operation in (await operations(web)).items():
            example = examples[operation["operationId"]] if own else operation["x-codeSamples"][0]["source"]
            words = shlex.split(example.replace("\\\n", ""))
            options = dict(pairwise(words))
            caller = getattr(web, operation["security"][0]["token"][0]) if "security" in operation else web.anonymous
            if route == "POST /api/v1/loops/{loop}/step-test":  # it raises no mode
                await web.rig.engage(loop="booster" if own else "pump")
            reply = await caller.request(
                options.get("-X", "GET"),
                next(word for word in words if word.startswith("$GATEWAY")).removeprefix("$GATEWAY"),
                content=options.get("-d"),
                headers={"Content-Type": "application/json"},
            )
            told = f"{route}: {reply.text:.300} Does each required field have `examples`?"
            assert str(reply.status_code) in operation["responses"], told
            assert reply.status_code in ((401,) if route == "POST /api/v1/session" else (200, 204, 409)), told
