"""Pillow in a process pool: `pillow_resize plain|draft PHOTOS TARGET`. It prints its seconds."""

import functools
import json
import os
import pathlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from PIL import Image

SHORT_SIDE = 256


def shrink(draft: bool, target: pathlib.Path, file: pathlib.Path) -> None:
    image = Image.open(file)
    size = tuple(round(length * SHORT_SIDE / min(image.size)) for length in image.size)
    if draft:
        image.draft(None, size)
    image.resize(size).save(target / file.name, quality=92)


if __name__ == "__main__":
    photos, target = map(pathlib.Path, sys.argv[2:])
    target.mkdir()
    began = time.perf_counter()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(functools.partial(shrink, sys.argv[1] == "draft", target), photos.glob("*/*.jpg")))
    print(json.dumps({"seconds": time.perf_counter() - began}))
