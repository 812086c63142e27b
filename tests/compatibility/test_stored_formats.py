"""What a release stored opens in this one, and what a later one stores is refused."""

import csv
import json

import pytest

from components import storage
from tests import support


def sides(path):
    with open(path, newline="") as file:
        return {row["path"].rpartition("photos/")[2]: row["split"] for row in csv.DictReader(file)}


def test_the_history_opens_and_rolls_back(stored, call):
    status = call("status", "--json")
    assert (status["version"], status["classes"], status["last_run"]["outcome"]) == (
        2,
        sorted(support.CLASSES),
        "promoted",
    )
    assert [event["version"] for event in call("models", "--json").json] == [1, 2]
    assert call("rollback", "--reason", "older", "--json")["restored"] == 1


def test_every_image_keeps_its_side(stored, call, tmp_path):
    # Other shares would deal the images differently, if the ledger were not read.
    answer = call("check", "--list", "now.csv", "--set", "data.test_share=0.5", "--json")
    assert answer["outcome"] == "ok" and sides(tmp_path / "now.csv") == sides(tmp_path / "sides.csv")


@pytest.mark.slow
def test_a_run_continues_from_the_stored_model(stored, tmp_path):
    support.write_class_folders(tmp_path / "photos", per_class=5, seed=5, size=16)
    answer = support.everlens("run", cwd=tmp_path)
    assert (answer["outcome"], answer["version"]) == ("promoted", 3), answer.stdout
    assert "from the served model" in answer.stderr
    assert support.everlens("predict", "photos/top/5-0000.png", cwd=tmp_path)[0]["label"] == "top"


@pytest.mark.parametrize(
    ("newer", "command"),
    [
        *(("**/*.json", command) for command in ("status", "models", "check", "run", "release", "clean")),
        ("**/*.json", "rollback --reason=why"),
        ("state/runs/*.json", "run"),
        ("state/serving/*.json", "run"),
        ("state/data/*.json", "check"),
        ("serving/*/assets.extra/model.json", "run"),
        ("serving/*/assets.extra/version.json", "run"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(stored, call, newer, command):
    def kept():
        files = (path for name in ("state", "serving") for path in (stored / name).rglob("*"))
        return {path: storage.read_bytes(str(path)) for path in files if path.is_file()}

    for path in stored.glob(newer):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}, indent=1))
    before = kept()
    answer = call(*command.split(), "--json")
    assert answer.status == 1 and "Upgrade Everlens" in answer["reason"]
    after = kept()
    assert before.items() <= after.items()
    assert all(path.parent.name == "runs" for path in after.keys() - before.keys())
