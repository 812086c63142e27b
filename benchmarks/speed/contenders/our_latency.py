"""Milliseconds for one image, as `model.max_latency_ms` measures them: `our_latency BACKBONE:SIZE...`."""

import json
import sys

from components.artifacts.model_card import Architecture
from components.train.environment import use_onednn

if __name__ == "__main__":
    use_onednn()
    from components.train.search.latency import latency_ms

    networks = (argument.split(":") for argument in sys.argv[1:])
    times = [latency_ms(Architecture(name=name, image_size=int(size)), 10) for name, size in networks]
    print(json.dumps(dict(zip(sys.argv[1:], times, strict=True))))
