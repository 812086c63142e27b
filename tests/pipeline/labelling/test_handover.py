import json
import urllib.parse

import pytest

from components.errors import InvalidError
from components.settings import Settings
from pipeline.labelling.handover import Handover, Item


def hand_over(file):
    settings = Settings(root=str(file.parent / "root"), data={"source": str(file.parent / "photos")})
    items = [Item("/photos/cat/a.jpg", "cat", "dog", {"score": 0.9, "filed_as": "cat"}, "", None)]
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
    with pytest.raises(InvalidError, match="has changed since Everlens wrote it"):
        hand_over(file)
    assert file.read_text() == changed


@pytest.mark.parametrize("name", ["a.xml", "a.html"])
def test_the_files_beside_it_replace_none_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InvalidError, match=name):
        hand_over(tmp_path / "a.json")


def tasks_for(tmp_path, paths):
    settings = Settings(root=str(tmp_path / "root"), data={"source": str(tmp_path / "photos")})
    handover = Handover.of("suggest", tmp_path / "tasks.json", settings)
    handover.write([Item(str(path), "", "cat", {}, "", None) for path in paths], ["cat", "dog"], [])
    return json.loads((tmp_path / "tasks.json").read_text())


@pytest.mark.parametrize(
    ("names", "root"),
    [
        (["photos/cat/1 é.png", "photos/dog/2024/2.png"], "photos"),
        (["photos/cat/2024/1.png"], "photos"),
        (["pool/may/1.png", "pool/june/2.png"], "pool"),
        (["new/pool/1.png", "new/pool/may/2.png"], "new"),
    ],
)
def test_label_studios_document_root_is_the_images_folder(tmp_path, names, root):
    tasks = tasks_for(tmp_path, [tmp_path / name for name in names])
    addresses = [urllib.parse.urlsplit(task["data"]["image"]) for task in tasks]
    served = [urllib.parse.parse_qs(address.query)["d"][0] for address in addresses]
    assert [f"{root}/{path}" for path in served] == names
    # Label Studio refuses a storage that is its document root.
    assert all("/" in path for path in served)
    page = (tmp_path / "tasks.html").read_text()
    assert f"DOCUMENT_ROOT={tmp_path / root}," in page.replace("&#39;", "")
    assert f"{tmp_path / root / served[0].partition('/')[0]}" in page.partition("local storage")[2]


def test_the_whole_disk_is_never_the_document_root(tmp_path):
    with pytest.raises(InvalidError, match="all of `/`"):
        tasks_for(tmp_path, ["/data/pool/1.png", "/home/pool/2.png"])
    assert not list(tmp_path.glob("tasks.*"))
