"""Plays a drill, and exits with 1 if a promise was broken.

    python -m benchmarks.drill year FASHION_MNIST_FOLDER
    python -m benchmarks.drill small FLOWERS_FOLDER

The root lies on a small file system in memory, which the year really fills. Mounting that takes a mount
namespace, so `make drill` runs these under `unshare`.
"""

import argparse
import collections
import dataclasses
import json
import pathlib
import random
import shutil
import statistics
import subprocess
import sys
from typing import Any

from benchmarks.command import everlens
from benchmarks.drill import calendars, picture, pools
from benchmarks.drill.accidents import ROOT
from benchmarks.drill.owner import Owner
from benchmarks.drill.play import FRESH_ROOT, Drill, megabytes
from components.artifacts.model_card import ModelCard
from components.settings import OperationsSettings

# The small user's models each hold a backbone.
_DISK_SIZES = {"year": "2g", "small": "6g"}
# How many weeks' worth of unlabelled photos the small user has to choose from.
_UNLABELLED_WEEKS = 45
_RANDOM_DRAWS = 3
_KEEP = OperationsSettings().keep
# `clean` may keep the newest versions, the anchor and the rollback target, and of the newest runs and the
# last verdict an export and a refused candidate each. All else must fit in what those leave.
_MOST_MODELS = _KEEP + 2 + 2 * (_KEEP + 1)


def _year(source: pathlib.Path, folder: pathlib.Path) -> tuple[Drill, dict[str, Any]]:
    pool = pools.idx_files(source, pools.FASHION)
    classes = [name for name in pools.FASHION if name != "bag"]
    owner = Owner(folder / "photos", pool, dict.fromkeys(classes, 10))
    owner.add(dict.fromkeys(classes, 170))
    drill = Drill(folder, owner, pool.outside)
    drill.play(calendars.year())

    final = drill.rows[-1].served
    from_nothing = drill.accuracy_from_nothing()
    if not 0 < from_nothing <= final + 0.01:
        drill.faults.append(f"the final model has {final:.1%}, and one from nothing {from_nothing:.1%}")
    sizes = [row.megabytes for row in drill.rows]
    peak = max(sizes)
    allowed = _MOST_MODELS * megabytes(drill.served_dir)
    if peak > allowed:
        drill.faults.append(f"the root reached {peak:.0f} MB in spite of cleaning, over {allowed:.0f} MB")
    disk = {"peak": peak, "final": sizes[-1], "allowed": allowed}
    store = megabytes(drill.root / "store")
    needed = megabytes(folder / FRESH_ROOT / "store")
    if store > 2 * needed:
        drill.faults.append(f"the store holds {store:.0f} MB, and that of a new root {needed:.0f} MB")
    disk |= {"store": store, "fresh_store": needed}
    return drill, {"from_nothing": from_nothing, "megabytes": disk}


def _after_random_labels(drill: Drill, first_photos: pathlib.Path, photos: list[pools.Photo]) -> float:
    """The accuracy of the drill's network on its first photos and these, in a new root."""
    scratch = drill.folder / "random"
    architecture = ModelCard.of(str(drill.served_dir)).architecture
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(first_photos, scratch / "photos")
    shutil.copytree(drill.root / "store/embeddings", scratch / "root/store/embeddings")
    for photo in photos:
        (scratch / "photos" / photo.label / photo.name).write_bytes(photo.content)
    network = {
        "model.name": architecture.name,
        "model.image_size": architecture.image_size,
        "train.view": architecture.view,
        "train.frozen_stages": 4,
    }
    result = everlens(scratch, "run", settings={"data.source": "photos", "root": "root", **network})
    return drill.accuracy(drill.judge(pathlib.Path(result["model_dir"])))


def _small(source: pathlib.Path, folder: pathlib.Path) -> tuple[Drill, dict[str, Any]]:
    pool = pools.class_folders(source, outside_per_class=200)
    *common, rare = pool.arrivals
    owner = Owner(folder / "photos", pool, {**dict.fromkeys(common, 7), rare: 2})
    owner.add({**dict.fromkeys(common, 95), rare: 20})
    drill = Drill(folder, owner, pool.outside)
    first_photos = shutil.copytree(owner.photos, folder / "random-photos")
    weekly = sum(owner.weekly.values())
    unlabelled = owner.shoot(
        folder / "unlabelled", {label: _UNLABELLED_WEEKS * count for label, count in owner.weekly.items()}
    )

    def label_the_suggested(owner: Owner) -> None:
        for pick in everlens(folder, "suggest", "unlabelled", "--count", weekly, "--random-share", 0):
            owner.file(unlabelled[pick["path"]])
            pathlib.Path(pick["path"]).unlink()

    drill.play(calendars.small_user(label_the_suggested))
    at_random = [
        _after_random_labels(
            drill,
            first_photos,
            random.Random(seed).sample(list(unlabelled.values()), weekly * calendars.SMALL_WEEKS),
        )
        for seed in range(_RANDOM_DRAWS)
    ]
    if len(drill.gains) < 2:
        drill.faults.append(f"only {len(drill.gains)} fresher models followed the first")
    if drill.rows[-1].served <= drill.rows[0].served:
        drill.faults.append("the last model is no better than the first")
    if (worst := min((gain for gain, _ in drill.gains), default=0)) < -0.01:
        drill.faults.append(f"a promotion lost {-100 * worst:.1f} points")
    return drill, {
        "with_random_labels": at_random,
        "gain_over_random": drill.rows[-1].served - statistics.mean(at_random),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drill", choices=["year", "small"])
    parser.add_argument("source", type=pathlib.Path)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("everlens-out/drill"))
    options = parser.parse_args()
    if not options.source.is_dir():
        parser.error(f"{options.source} is no folder. docs/results.md says which data each drill needs.")
    folder = options.out.resolve() / options.drill
    shutil.rmtree(folder, ignore_errors=True)
    disk = (folder / ROOT).parent
    disk.mkdir(parents=True)
    size = _DISK_SIZES[options.drill]
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "drill", disk]).returncode:
        parser.error("cannot mount the drill's disk. Run this under `unshare --map-root-user --mount`.")

    play, title = {
        "year": (_year, "A year of weekly runs on Fashion-MNIST"),
        "small": (_small, "400 flower photos, and 30 more a week"),
    }[options.drill]
    drill, figures = play(options.source, folder)
    rows = [dataclasses.asdict(row) for row in drill.rows]
    summary = {
        "faults": drill.faults,
        "outcomes": collections.Counter(row.outcome for row in drill.rows),
        "margin": drill.margin,
        "first": drill.rows[0].served,
        "final": drill.rows[-1].served,
        "lowest": min(row.served for row in drill.rows),
        "lowest_by_the_stock_rule": min(row.stock for row in drill.rows),
        "worst_promotion": min((gain for gain, _ in drill.gains), default=None),
        "worst_class_in_a_promotion": min((worst for _, worst in drill.gains), default=None),
        "right_to_wrong_by_promotion": drill.right_to_wrong,
        "polls": drill.watcher.polls,
        "images": {
            name: len(getattr(drill.audit, name)) for name in ("learnt", "scored", "resaved", "leaked")
        },
        **figures,
    }
    (folder / "result.json").write_text(json.dumps(summary | {"weeks": rows}, indent=1))
    picture.draw(rows, title, folder / "accuracy.png")
    print(json.dumps(summary, indent=1))
    sys.exit(bool(drill.faults))


if __name__ == "__main__":
    main()
