"""The manual keeps up with the code."""

import re
import runpy
import shlex
import tomllib

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.config.templates import expand
from plantgate.config.values import SiteTable
from plantgate.core.conditions import Condition
from plantgate.service.site_file import load_site
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from support.desk import Desk
from support.machine import ROOT
from support.sites import pump_site, write_site

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")])


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_all_that_is_generated_is_up_to_date():
    files = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()
    assert [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text] == [], "make docs"
    assert all(f"`{name}` ({name.number})" in page("conditions.md") for name in Condition)


@pytest.mark.parametrize(
    ("section", "pattern"),
    [("Every trip", r"(?<!class )\bFinding\("), ("Every write", r"(plant|link|session|_live\(\))\.write\(")],
)
def test_the_architecture_leads_to_every_place_that_can_trip_or_write(section, pattern):
    source, text = ROOT / "gateway/plantgate", page("architecture.md").split(f"## {section}")[1].split("\n## ")[0]
    files = [path for path in source.rglob("*.py") if re.search(pattern, path.read_text(encoding="utf-8"))]
    assert files
    assert [name for path in files if f"`{(name := path.relative_to(source).as_posix())}`" not in text] == []


def test_the_scan_that_the_architecture_walks_through():
    (answer,) = load_policy(PUMP).ask([Question([{"pressure": 17.4, "target": 30}])])
    desk = Desk().engage()
    desk.pressure, desk.feedback = 17.4, {"high_limit": 48.0}
    decision = desk.scan(move=answer.actions[0])
    assert (decision.proposed, decision.writes.setpoints, decision.limits) == ((50,), (48,), ("speed.high_limit",))


def test_every_key_of_the_site_file_is_documented():
    manual = "".join(path.read_text(encoding="utf-8") for path in PAGES)
    keys = {key for table in SiteTable.__subclasses__() for key in table.model_fields}
    assert {key for key in keys if not re.search(rf"\b{key}\b", manual)} == set()


def test_the_examples_on_the_site_page_load(tmp_path):
    single, many = (tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", page("site.md"), re.S))
    assert list(load_site(write_site(tmp_path, single)).site.loops) == ["pump"]
    loops = expand(*many["loops"].popitem())
    assert {name: loop["outputs"]["speed"]["range"][1] for name, loop in loops} == {
        "pump101": 60,
        "pump102": 55,
        "pump103": 55,
    }


def commands(text):
    """The arguments of each `plantgate` command that starts a line of a shell block."""
    blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^(?:\$ )?plantgate ([^|>\n]*)", blocks)]


def test_every_command_that_is_shown_exists_with_its_options():
    root = get_command(app)
    shown = [words for path in PAGES for words in commands(path.read_text(encoding="utf-8"))]
    assert shown
    for words in shown:
        command, rest = root, list(words)
        while rest and hasattr(command, "commands") and not rest[0].startswith("-"):
            command = command.commands[rest.pop(0)]
        known = {"--help", *(name for option in command.params for name in option.opts + option.secondary_opts)}
        assert {word.partition("=")[0] for word in rest if word.startswith("--")} <= known, words


def test_the_examples_on_the_policies_page_work(tmp_path, monkeypatch):
    text = page("policies.md")
    monkeypatch.chdir(tmp_path)
    for words in (["init", "."], *commands(text)):
        done = CliRunner().invoke(app, words)
        assert done.exit_code == 0, (words, done.output, done.exception)
    files = {name: (PUMP / name).read_bytes() for name in ("q.txt", "expected.csv")}
    manifests = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", text, re.S))
    assert [build_policy(manifest, files).manifest.kind for manifest in manifests] == ["qtable", "linear", "pid"]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_handshake_and_the_faceplate_on_the_dcs_page_load(tmp_path):
    site = pump_site()
    for block in re.findall(r"```toml\n(\[loops\.pump.*?)```", page("dcs.md"), re.S):
        site["loops"]["pump"] |= tomllib.loads(block)["loops"]["pump"]
    loop = load_site(write_site(tmp_path, site)).site.loops["pump"]
    assert (loop.handshake.heartbeat.kind, list(loop.faceplate.recommended)) == ("refresh", ["speed"])
