"""What happens in each week, and how its run may end."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable

from benchmarks.drill import accidents
from benchmarks.drill.owner import Owner

VERDICTS = ("promoted", "rejected", "inconclusive")
BAD_DATA = ("bad-data",)
SMALL_WEEKS = 12
STAGES = "Plan ExampleGen StatisticsGen SchemaGen DataCheck Transform Trainer Evaluator Pusher".split()  # noqa: SIM905


@dataclasses.dataclass(frozen=True)
class Week:
    event: str = ""
    data: Callable[[Owner], object] = Owner.add
    run: Callable[[pathlib.Path], accidents.Result] = accidents.plain
    may_end: tuple[str, ...] = VERDICTS


def _kill(stage: str) -> Week:
    run = functools.partial(accidents.killed_in, stage)
    return Week(f"kill -9 in {stage}", run=run, may_end=(accidents.KILLED,))


def _full_disk(free_megabytes: int) -> Week:
    run = functools.partial(accidents.with_a_full_disk, free_megabytes)
    return Week(f"{free_megabytes} MB of disk left", run=run, may_end=("failed",))


def _swap(first: str, second: str, *, only_new: bool, may_end: tuple[str, ...]) -> Week:
    event = f"{first} and {second} swapped in {'the new' if only_new else 'all'} images"
    return Week(event, lambda owner: owner.swap(first, second, only_new=only_new), may_end=may_end)


def _nothing(owner: Owner) -> None:
    pass


def year() -> list[Week]:
    """Each accident is followed by a week whose run must reach a verdict."""
    events = {
        1: Week("the first run", _nothing, may_end=("promoted",)),
        3: Week("nothing new", _nothing, may_end=("unchanged",)),
        6: Week("a half-finished upload", Owner.upload_half, may_end=VERDICTS + BAD_DATA),
        10: Week("a few corrupt files", lambda owner: owner.corrupt(0.02)),
        11: Week("many corrupt files", lambda owner: owner.corrupt(0.2), may_end=BAD_DATA),
        14: Week("clean", run=accidents.after_a_clean),
        15: Week("black frames", Owner.shoot_black_frames, may_end=BAD_DATA),
        19: _swap("trouser", "sneaker", only_new=True, may_end=BAD_DATA),
        21: _swap("coat", "pullover", only_new=True, may_end=BAD_DATA),
        24: Week("a new class", lambda owner: owner.start_class("bag", 200)),
        25: _swap("dress", "sandal", only_new=False, may_end=BAD_DATA),
        29: Week("a deleted class folder", lambda owner: owner.delete_class("boot"), may_end=BAD_DATA),
        32: Week("a flood of duplicates", Owner.flood_with_duplicates),
        33: Week("every file renamed", Owner.rename_everything, may_end=("unchanged",)),
        34: Week("a ruinous rate", run=accidents.with_a_ruinous_rate, may_end=("rejected", "failed")),
        38: _full_disk(0),
        40: _full_disk(20),
        43: Week("two runs at once", run=accidents.twice_at_once),
        46: Week("a rollback", run=accidents.after_a_rollback, may_end=("held",)),
        47: Week("a release", run=accidents.after_a_release),
        48: Week("nothing new", _nothing, may_end=("unchanged",)),
        **dict(zip((4, 8, 13, 17, 23, 27, 31, 36, 42), map(_kill, STAGES), strict=True)),
    }
    return [events.get(number, Week()) for number in range(1, 53)]


def small_user(label: Callable[[Owner], object]) -> list[Week]:
    return [Week("the first run", _nothing, may_end=("promoted",)), *[Week(data=label)] * SMALL_WEEKS]
