import pytest

from components.errors import InvalidError
from components.settings import Settings
from pipeline.labelling.handover import Handover, Item


def hand_over(file):
    settings = Settings(root=str(file.parent / "root"), data={"source": str(file.parent / "photos")})
    items = [Item("/a.jpg", "cat", "dog", {"score": 0.9, "filed_as": "cat"}, "", None)]
    Handover.of("review", file, settings).write(items, ["cat", "dog"], ["score", "filed_as"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.csv", "jpg,cat", "jpg,dog"),
        ("a.csv", "0.9,cat", "0.9,cat,a note"),
        ("a.json", '"predictions"', '"annotations"'),
    ],
)
def test_only_an_untouched_file_is_written_again(tmp_path, name, old, new):
    hand_over(file := tmp_path / name), hand_over(file)
    file.write_text(changed := file.read_text().replace(old, new))
    with pytest.raises(InvalidError, match="holds labels or other work"):
        hand_over(file)
    assert file.read_text() == changed


@pytest.mark.parametrize("name", ["a.xml", "a.html"])
def test_the_files_beside_it_replace_none_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InvalidError, match=name):
        hand_over(tmp_path / "a.json")
