"""The site file's JSON Schema accepts what the gateway does, and catches what an editor should."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.config.site import LoopSpec
from plantgate.config.templates import expand
from plantgate.demo.starter import EXAMPLES, SCHEMA
from plantgate_sim.blocks.kinds import BlockKind
from support.machine import ROOT

DOCUMENT = json.loads(SCHEMA.read_text(encoding="utf-8"))
SITES = sorted([*EXAMPLES.glob("*/site.toml"), *ROOT.glob("deploy/**/site.toml")])


def errors(site, schema=DOCUMENT):
    return [f"{error.json_path}: {error.message}" for error in Draft7Validator(schema).iter_errors(site)]


def pump_with(text):
    """The starter site, with these keys in its loop. A table replaces only the keys that it names."""
    site = tomllib.loads((EXAMPLES / "pump/site.toml").read_text(encoding="utf-8"))
    loop = site["loops"]["pump"]
    for key, given in tomllib.loads(text).items():
        loop[key] = loop.get(key, {}) | given if isinstance(given, dict) else given
    return site


def test_it_is_a_schema_that_describes_every_key():
    Draft7Validator.check_schema(DOCUMENT)
    tables = [DOCUMENT, *DOCUMENT["definitions"].values()]
    described = [key.get("description") for table in tables for key in table.get("properties", {}).values()]
    assert len(described) > 100
    assert all(described)


@pytest.mark.parametrize("path", SITES, ids=lambda path: path.parent.name)
def test_it_accepts_each_site_that_is_shipped(path):
    assert errors(tomllib.loads(path.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize("path", SITES, ids=lambda path: path.parent.name)
def test_each_site_that_is_shipped_names_its_permit_and_words_its_permissives(path):
    for loop in tomllib.loads(path.read_text(encoding="utf-8"))["loops"].values():
        assert "permit" in loop["handshake"]
        assert all("message" in permissive for permissive in loop["permissives"])


@pytest.mark.parametrize("block", BlockKind)
def test_init_leads_an_editor_to_a_schema_that_accepts_the_site(tmp_path, block):
    assert CliRunner().invoke(app, ["init", str(tmp_path), "--block", block.value]).exit_code == 0
    text = (tmp_path / "site.toml").read_text(encoding="utf-8")
    beside = (tmp_path / re.match(r"#:schema (\S+)\n", text)[1]).read_text(encoding="utf-8")
    assert errors(tomllib.loads(text), json.loads(beside)) == []
    assert CliRunner().invoke(app, ["schema"]).stdout == beside


def test_it_accepts_each_part_of_a_site_that_the_manual_shows():
    def lenient(schema):
        if isinstance(schema, dict):
            return {key: lenient(item) for key, item in schema.items() if key != "required"}
        return [lenient(item) for item in schema] if isinstance(schema, list) else schema

    pages = [path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    blocks = [block for page in pages for block in re.findall(r"```toml\n(.*?)```", page, re.S)]
    parts = [block for block in blocks if re.search(r"^\[(service|plants|loops)\b", block, re.M)]
    assert len(parts) > 5
    assert [error for part in parts for error in errors(tomllib.loads(part), lenient(DOCUMENT))] == []


@pytest.mark.parametrize(
    "text",
    [
        'handshake = "none"',
        'handshake.heartbeat = "none"',
        'handshake.heartbeat = { id = "s=Word", bit = 0 }',
        'handshake.heartbeat = { node = "s=Dog", kind = "reload", value = 5 }',
        'handshake.in_control = { id = "s=Words", index = 1, bit = 3 }',
        'handshake.in_control = { node = "s=Mode", one_of = ["CAS", 64] }',
        'handshake.in_control = [{ node = "s=Mode", equals = 64 }, { node = "s=Ready", equals = true }]',
        'handshake.engage = { node = "s=Go", value = true, pulse = true }',
        'handshake.engage = []\nhandshake.release = [{ node = "s=Mode", value = "AUTO" }]',
        'handshake.permit = "s=Permit"',
        'handshake.permit = { node = "s=Key", equals = 1, message = "The key is out" }',
        'outputs.fan = { node = "s=Run", readback = "s=Running", values = [false, true] }',
        'outputs.fan = { node = "s=A", readback = "s=B", values = [0, 1], readback_scale = "none" }',
        'faceplate = { recommendation = "s=No", recommended = { speed = { id = "s=Values", index = 0 } } }',
        'each = { n = { start = 1, stop = 2 }, v = [[0, 1], [0, 2]], k = ["echo", "toggle"] }\nbad_scans = "{n}"\n'
        'inputs.x = { node = { id = "s=AI", index = "{n}" }, unit = "m", valid = "{v}" }\n'
        'handshake.heartbeat = { node = "s=Dog{n}", kind = "{k}" }',
    ],
)
def test_it_accepts_each_spelling_that_the_gateway_does(text):
    site = pump_with(text)
    loop = site["loops"]["pump"]
    LoopSpec.model_validate(next(expand("pump", loop))[1] if "each" in loop else loop)
    assert errors(site) == []


@pytest.mark.parametrize(
    "text",
    [
        "intervall_s = 5",
        'interval_s = "5"',
        "interval_s = 0",
        'handshake = "off"',
        'handshake.heartbeat = { node = "s=Dog", kind = "bark" }',
        'handshake.request = { id = "s=Word", bit = 64 }',
        'inputs.x = { node = "s=X", unit = "m", valid = [0, 1, 2] }',
        'outputs.fan = { node = "s=A", readback = "s=B", unit = "%", range = [0, 1] }',
    ],
)
def test_it_marks_a_mistake_that_the_gateway_refuses(text):
    site = pump_with(text)
    with pytest.raises(ValueError, match="validation error"):
        LoopSpec.model_validate(site["loops"]["pump"])
    assert errors(site)
