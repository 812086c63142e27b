"""The manual agrees with the code."""

import re

import pytest

from pipeline.config import keys
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_the_configuration_page_has_exactly_its_keys_with_their_defaults():
    rows = re.findall(r"^\| (`.*?`) \| `(.*?)` \|", (REPOSITORY / "docs/configuration.md").read_text(), re.M)
    documented = {key: default for names, default in rows for key in re.findall("`(.*?)`", names)}
    elsewhere = ("data.", "gate.", "operations.", "cloud.")
    defaults = {
        key: str(field.default).lower().replace("none", "null").removesuffix(".0")
        for key, field in keys()
        if not key.startswith(elsewhere)
    }
    assert documented == defaults


def test_every_other_key_is_named_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"`([\w.]+)[`:=]", manual))
    # A table whose first heading is `cloud.` leaves that out in its rows.
    for section, rows in re.findall(r"^\| `([\w.]+\.)` \|.*\n((?:\|.*\n)+)", manual, re.M):
        first_cells = " ".join(row.split("|")[1] for row in rows.splitlines())
        named |= {section + name for name in re.findall(r"`(\w+)`", first_cells)}
    assert {key for key, _ in keys()} - named == set()


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
