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
    missing = [key for key, _ in keys() if not re.search(rf"[`.]{key.rpartition('.')[2]}`", manual)]
    assert missing == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
