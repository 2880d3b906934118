"""The manual keeps up with the code."""

import re
import tomllib

import pytest

from plantgate.config.values import SiteTable
from plantgate.core.authority import handshake, modes
from plantgate.core.conditions import MEANINGS
from plantgate.core.records import Mode
from plantgate.service.site_file import load_site
from plantgate_policies.bundled import PUMP
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Question
from support.desk import Desk
from support.machine import ROOT
from support.sites import write_site

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")])


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_conditions_page_is_the_table_in_the_code():
    rows = [
        f"| `{name}` | {name.number} | {row.message} | {row.consequence} | {row.remedy} |"
        for name, row in MEANINGS.items()
    ]
    assert [line for line in page("conditions.md").splitlines() if line.startswith("| `")] == rows


def table(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def mode_table():
    causes = [*Mode, *modes.Lowering]
    rows = ([f"`{mode}`", *(to.get(cause, "") for cause in causes)] for mode, to in modes.TRANSITIONS.items())
    return table(["From", *causes], *rows)


def phase_table():
    moves = ((phase, when, to) for phase, row in handshake.TRANSITIONS.items() for when, to in row.items())
    return table(["From", "When", "To"], *([f"`{phase}`", when, f"`{to}`"] for phase, when, to in moves))


def test_the_architecture_shows_the_transitions_of_the_code():
    assert mode_table() in page("architecture.md")
    assert phase_table() in page("architecture.md")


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
    manual = page("site.md") + page("journal.md") + page("constraints.md")
    keys = {key for table in SiteTable.__subclasses__() for key in table.model_fields}
    assert {key for key in keys if not re.search(rf"\b{key}\b", manual)} == set()


def test_the_examples_on_the_site_page_load(tmp_path):
    single, many = (tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", page("site.md"), re.S))
    assert list(load_site(write_site(tmp_path, single)).site.loops) == ["pump"]
    assert list(load_site(write_site(tmp_path, single | many)).site.loops) == ["pump101", "pump102", "pump103"]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
