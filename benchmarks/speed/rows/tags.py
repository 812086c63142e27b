"""A whole run on the aerial images of land use, with their 17 tags, against a compiled timm head."""

from collections.abc import Iterator

from benchmarks.speed.rows import splits
from benchmarks.speed.table import Row
from benchmarks.speed.timing import Bench, Figures, alternate
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.task import TAG_SEPARATOR


def rows(bench: Bench) -> Iterator[Row]:
    source = bench.data / "landuse.csv"
    manifest = splits.manifest(bench, splits.used_files(bench, source))
    winners: list[Architecture] = []

    def ours() -> Figures:
        root = bench.new_folder()
        result = bench.whole(bench.everlens(source, root))
        winners.append(ModelCard.of(str(root / "serving/1")).architecture)
        return result | {"accuracy": result["mean_average_precision"]}

    def probe() -> Figures:
        network = (winners[0].name, winners[0].image_size)
        return bench.whole(bench.program("torch_probe", manifest, *network, bench.precision, TAG_SEPARATOR))

    timings = alternate({"ours": ours, "probe": probe}, bench.runs)
    peer = f"A head on timm's {winners[0].name} at {winners[0].image_size} px, compiled"
    yield Row("Land use, 17 tags, with mean average precision", timings["ours"], peer, timings["probe"])
