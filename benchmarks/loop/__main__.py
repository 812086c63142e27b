"""Each exits with 1 if it misses its aim. ROOT serves a model, and PHOTOS holds JPEG files.

python -m benchmarks.loop drill MNIST [--seed N]
python -m benchmarks.loop keys PHOTOS
python -m benchmarks.loop rate PHOTOS --root ROOT
unshare --map-root-user --mount python -m benchmarks.loop disk PHOTOS --root ROOT
"""

import argparse
import pathlib
import shutil
import sys
import tempfile

from benchmarks.loop import capturing, drill, keys


def _measure(options: argparse.Namespace, folder: pathlib.Path) -> bool:
    if options.measure == "drill":
        return drill.play(options.data, folder, options.seed, options.weeks)
    photos = sorted(options.data.resolve().rglob("*.jpg"))
    if options.measure == "keys":
        return keys.measure(photos, folder)
    contents = [photo.read_bytes() for photo in photos[::10]]
    if options.measure == "disk":
        return capturing.full_disk(options.root, contents, folder)
    # A server that captures writes to its root.
    shutil.copytree(options.root, folder / "root", ignore=shutil.ignore_patterns("store", "tfx", "runs"))
    return capturing.rate(folder / "root", contents, folder, options.turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["drill", "keys", "rate", "disk"])
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--root", type=pathlib.Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weeks", type=int, default=drill.WEEKS)
    parser.add_argument("--turns", type=int, default=36)
    parser.add_argument("--keep", type=pathlib.Path, help="A new folder to work in, which stays.")
    options = parser.parse_args()
    if options.measure in ("rate", "disk") and options.root is None:
        parser.error("--root must name a root that serves a model.")
    with tempfile.TemporaryDirectory(prefix="everlens-") as scratch:
        folder = (options.keep or pathlib.Path(scratch) / "loop").resolve()
        folder.mkdir(parents=True)
        sys.exit(not _measure(options, folder))


if __name__ == "__main__":
    main()
