"""The bottles of MVTec AD beside anomalib's PatchCore: a fit with its test, and one image's answer."""

from collections.abc import Iterator

from benchmarks.speed.table import Row
from benchmarks.speed.timing import Bench, Figures, alternate
from components.train.models.pretrained import download_weights

_PEER = "anomalib's PatchCore"
# glibc would map fresh pages for each of the coreset's 21,000 steps, which makes them several times as slow.
_KEEP_FREED_MEMORY = ("env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**32}")
_SECONDS_A_TURN = 5


def rows(bench: Bench) -> Iterator[Row]:
    download_weights("dinov2_small")
    bottles = bench.data / "bottles"
    bank = bench.scratch / "patchcore.pt"
    roots = []

    def our_run() -> Figures:
        roots.append(bench.new_folder())
        result = bench.whole(bench.everlens(bottles, roots[-1]))
        return result | {"accuracy": result["auroc"]}

    def patchcore(action: str) -> list[object]:
        return [*_KEEP_FREED_MEMORY, *bench.program("torch_patchcore", action, bottles, bank)]

    contenders = {"ours": our_run, "theirs": lambda: bench.whole(patchcore("fit"))}
    fits = alternate(contenders, bench.runs, {"theirs": bench.slow_runs})
    work = "Bottles, a whole run, with AUROC"
    yield Row(work, fits["ours"], _PEER, fits["theirs"], target=1, needs_equal_accuracy=True)

    ours = bench.program("our_answers", roots[-1], bottles / "test")
    rates = bench.rates({"ours": ours, "theirs": patchcore("answer")}, _SECONDS_A_TURN)
    yield Row("Bottles, one file at a time", rates["ours"], _PEER, rates["theirs"], "rate", target=1)
