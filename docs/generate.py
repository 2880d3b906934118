"""Write the site file's JSON Schema, and the parts of the manual that come from the code. `make docs` runs this.

A key of the site file is described by the docstring under it. A key that has none shares that of the next one.
"""

import ast
import inspect
import json
import re
from itertools import groupby
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from plantgate.config import site, values
from plantgate.core.authority import handshake as phases
from plantgate.core.authority import modes
from plantgate.core.conditions import MEANINGS, Consequence
from plantgate.core.records import Mode

DOCS = Path(__file__).resolve().parent
SCHEMA_FILE = DOCS.parent / "gateway/plantgate/config/site.schema.json"
TABLES = {table.__name__: table for table in values.SiteTable.__subclasses__()}

NODE, NONE = {"node_id": "#/definitions/Node"}, {"const": "none"}  # pydantic refuses a $ref that it did not make
PLACEHOLDER = r"^\{\w+\}$"
NODE_DEFINITION = {
    "type": ["string", "object"],
    "properties": {
        "id": {"type": "string", "description": 'The id of the whole node, such as `"s=P101.Status"`.'},
        "index": {"type": "integer", "minimum": 0, "description": "An element of an array, counted from 0."},
        "bit": {"type": "integer", "minimum": 0, "maximum": 63, "description": "A bit of an integer. 0 is the lowest."},
    },
    "required": ["id"],
    "additionalProperties": False,
}
EACH = {
    "description": "Makes this table stand for many loops. Each `{name}` in it takes the values given here in turn.",
    "type": "object",
    "additionalProperties": {
        "type": ["array", "object"],
        "properties": {
            "start": {"type": "integer", "description": "The first number of a range."},
            "stop": {"type": "integer", "description": "The last number of a range."},
        },
        "required": ["start", "stop"],
        "additionalProperties": False,
    },
}


def descriptions(table):
    found, waiting = {}, []
    for statement in ast.parse(inspect.getsource(table)).body[0].body:
        if isinstance(statement, ast.AnnAssign) and statement.target.id in table.model_fields:
            waiting.append(statement.target.id)
        elif isinstance(statement, ast.Expr):
            found |= dict.fromkeys(waiting, " ".join(statement.value.value.split()))
            waiting = []
    if waiting:
        raise SystemExit(f"{table.__name__}: {', '.join(waiting)} has no description. Put a docstring under it.")
    return found


def default_of(field):
    """None unless the key has a default that can be written in the file, and is worth saying."""
    return field.default if isinstance(field.default, str | int | float) and field.default not in ("", False) else None


class TomlSchema(GenerateJsonSchema):
    """What the file may hold, in draft 7, which TOML editors read. A validator may accept more than its type shows."""

    def nullable_schema(self, schema):
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema):
        return False

    def tuple_schema(self, schema):
        made = super().tuple_schema(schema)
        if items := made.pop("prefixItems", None):
            made["items"] = items[0]
        return made

    def function_before_schema(self, schema):
        inner = self.generate_inner(schema["schema"])
        match name := schema["function"]["function"].__name__:
            case "part_as_text":
                return dict(NODE)
            case "none_by_name":
                return either(inner, NONE)
            case "in_full":
                return either(NODE, inner)
            case "_listed":
                return either(inner, inner["items"])
            case "_flag_as_number":
                return {"type": ["number", "boolean"]}
            case "lower_case" | "_with_discrete_defaults":
                return inner
        raise SystemExit(f"The validator {name} may accept another spelling. Say which in {Path(__file__).name}.")

    def function_after_schema(self, schema):
        is_security = getattr(schema["function"]["function"], "__name__", "") == "_security"
        return super().function_after_schema(schema) | ({"examples": list(site.SECURITY)} if is_security else {})


def either(*schemas):
    return {"anyOf": [choice for schema in schemas for choice in schema.get("anyOf", [schema])]}


def with_placeholders(schema):
    """In a loop with `each`, text such as "{top}" may stand for a value of any type."""
    if isinstance(schema, list):
        return [with_placeholders(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: with_placeholders(item) for key, item in schema.items()}
    if "anyOf" in schema:
        schema.pop("maxLength", None)  # pydantic takes a list's length for a text's, behind a validator
    kinds = schema.get("type")
    if kinds and "string" not in (kinds := [kinds] if isinstance(kinds, str) else kinds):
        return schema | {"type": [*kinds, "string"], "pattern": PLACEHOLDER}
    if "enum" in schema:
        return either(schema, {"type": "string", "pattern": PLACEHOLDER})
    return schema


def site_schema():
    schema = site.Site.model_json_schema(ref_template="#/definitions/{model}", schema_generator=TomlSchema)
    schema = json.loads(json.dumps(schema).replace('"node_id"', '"$ref"'))
    definitions = schema.pop("$defs") | {"Node": NODE_DEFINITION}
    for name, table in TABLES.items():
        made = schema if table is site.Site else definitions[name]
        for key, text in descriptions(table).items():
            given, default = made["properties"][key], default_of(table.model_fields[key])
            given = {"allOf": [given]} if "$ref" in given else given  # draft 7 ignores whatever stands beside a $ref
            made["properties"][key] = {"description": text} | ({} if default is None else {"default": default}) | given
        made["properties"] = {key: made["properties"][key] for key in table.model_fields}
    output = definitions["OutputSpec"]
    output |= {
        "required": ["node", "readback"],
        "if": {"required": ["values"]},
        "else": {"required": output["required"]},
    }
    outside_loops = {name: definitions[name] for name in ("ServiceSpec", "PlantSpec")}
    definitions = with_placeholders(definitions) | outside_loops
    definitions["LoopSpec"]["properties"]["each"] = EACH
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A plantgate site file"}
    return heading | schema | heading | {"definitions": definitions}


def key_list(table):
    lines = []
    for text, pairs in groupby(descriptions(table).items(), key=lambda pair: pair[1]):
        keys = []
        for key, _ in pairs:
            field = table.model_fields[key]
            default = "" if default_of(field) is None else f" ({json.dumps(field.default)})"
            keys.append(f"**`{key}`**" if field.is_required() else f"`{key}`{default}")
        lines.append(f"- {', '.join(keys)}: {text}")
    return "\n".join(lines)


def condition_tables():
    sections = []
    for consequence in Consequence:
        rows = [
            [f"`{name}` ({name.number})", meaning.message, meaning.remedy]
            for name, meaning in MEANINGS.items()
            if meaning.consequence is consequence
        ]
        table = table_of(["Condition", "Meaning", "What to do"], *rows)
        sections.append(f"## {consequence[0].upper()}{consequence[1:]}\n\n{table}")
    return "\n\n".join(sections)


def table_of(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def mode_table():
    causes = [*Mode, *modes.Lowering]
    rows = ([f"`{mode}`", *(to.get(cause, "") for cause in causes)] for mode, to in modes.TRANSITIONS.items())
    return table_of(["From", *causes], *rows)


def phase_list():
    moves = ((phase, when, to) for phase, row in phases.TRANSITIONS.items() for when, to in row.items())
    return "\n".join(f"- `{phase}` to `{to}`: {when}." for phase, when, to in moves)


def generated():
    """Each file, as it should be. In a page, a part stands between `<!--NAME-->` and `<!--/-->`."""
    parts = {name: key_list(table) for name, table in TABLES.items()}
    parts |= {"conditions": condition_tables(), "modes": mode_table(), "phases": phase_list()}
    files = {SCHEMA_FILE: json.dumps(site_schema(), indent=1, ensure_ascii=False) + "\n"}
    for page in DOCS.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        files[page] = re.sub(
            r"<!--(\w+)-->.*?<!--/-->", lambda m: f"<!--{m[1]}-->\n\n{parts[m[1]]}\n\n<!--/-->", text, flags=re.S
        )
    return files


if __name__ == "__main__":
    for path, content in generated().items():
        if not path.exists() or path.read_text(encoding="utf-8") != content:
            path.write_text(content, encoding="utf-8", newline="\n")
            print(f"Wrote {path.relative_to(DOCS.parent)}")
