"""The manual keeps up with the code."""

import re
import tomllib

import pytest

from plantgate.config.site import SiteTable
from plantgate.core.conditions import MEANINGS
from plantgate.service.site_file import load_site
from support.machine import ROOT
from support.sites import write_site

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")])


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_conditions_page_is_the_table_in_the_code():
    rows = [f"| `{name}` | {row.message} | {row.consequence} | {row.remedy} |" for name, row in MEANINGS.items()]
    assert [line for line in page("conditions.md").splitlines() if line.startswith("| `")] == rows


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
