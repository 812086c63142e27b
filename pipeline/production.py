"""How well the served model does in production, by the labels of the random images that a server kept."""

import datetime
from collections.abc import Sequence

import pydantic

from components.artifacts import ledger_entry, sampled
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.sampled import DrawnImage, ServedAnswer
from components.artifacts.task import MULTI, Task
from components.config.data import DataSettings
from components.io.root import Root
from components.sources import page_labels
from components.sources.page_labels import SKIPPED


class MeasuredShare(pydantic.BaseModel, defer_build=True):
    share: float
    # Wilson's, at 95%.
    interval: tuple[float, float]
    images: int


class Production(pydantic.BaseModel, defer_build=True):
    """The newest version whose answers have been checked, on the images from `since` to `until`."""

    version: int
    since: datetime.datetime
    until: datetime.datetime
    images: int
    # Those that a person skipped or passed over. The interval allows for all being right, or all wrong.
    skipped: int
    # For tags the share with every tag right, and for anomalies that which is rightly flagged or passed.
    accuracy: float
    interval: tuple[float, float]
    # Only for anomalies, and only if such an image has a label.
    false_alarms: MeasuredShare | None = None
    defects_found: MeasuredShare | None = None


def _measured(flags: Sequence[bool], unknown: int = 0) -> MeasuredShare | None:
    # It loads NumPy, which `status` need not wait for where nothing was captured.
    from components.sampling import share_interval

    if not flags:
        return None
    total = len(flags) + unknown
    lower, _ = share_interval(sum(flags) / total, total)
    _, upper = share_interval((sum(flags) + unknown) / total, total)
    return MeasuredShare(share=sum(flags) / len(flags), interval=(lower, upper), images=len(flags))


def _accepted_labels(root: Root, entry: LedgerEntry, ids: list[int]) -> dict[int, str]:
    import pyarrow as pa

    from components.artifacts import ledger
    from components.io import tables

    pictures = ledger.read(root, entry, root.state("ledger")).pictures
    is_wanted = tables.contains(pictures["id"], pa.array(ids, pa.int64()))
    return dict(tables.rows(pictures.filter(is_wanted), "id", "label"))


def _labels(root: Root, entry: LedgerEntry, drawn: list[DrawnImage], data: DataSettings) -> dict[str, str]:
    """Returns labels by the images' names: those that a run has accepted, and else the page's."""
    accepted = _accepted_labels(root, entry, [image.id for image in drawn])
    labels = {}
    for path, label in page_labels.answers(root.location, entry.task).items():
        labels[path.rpartition("/")[2]] = entry.task.renamed(label, data)
    return labels | {image.name: accepted[image.id] for image in drawn if accepted.get(image.id)}


def _counted(drawn: list[DrawnImage], labels: dict[str, str]) -> list[tuple[ServedAnswer, str]]:
    """Returns the served answers that make a fair sample, each with its label."""
    asked = [image for image in drawn if not image.had_label]
    answered = [image for image in asked if image.name in labels]
    # Those that had a label are mostly hard picks. They count only as far as the person has got in the draw.
    last_turn = max((image.turn for image in answered), default=-1)
    known = [image for image in drawn if image.had_label and image.name in labels]
    if len(answered) < len(asked):
        known = [image for image in known if image.turn < last_turn]
    # A person passes over the hard ones, so they count as skipped.
    passed_over = [image for image in asked if image.name not in labels and image.turn < last_turn]
    counted = (*answered, *known, *passed_over)
    return [(image.served, labels.get(image.name, SKIPPED)) for image in counted if image.served]


def _said(answer: ServedAnswer, task: Task, data: DataSettings) -> str:
    """Returns the answer under today's names."""
    return task.renamed(answer.label, data)


def _is_right(answer: ServedAnswer, label: str, task: Task, data: DataSettings) -> bool:
    said = _said(answer, task, data)
    if task.finds_anomalies:
        return (said == task.normal) == (label == task.normal)
    return set(MULTI.members(said.casefold())) == set(MULTI.members(label.casefold()))


def _score(pairs: list[tuple[ServedAnswer, str]], task: Task, data: DataSettings) -> Production | None:
    until = max(answer.time for answer, _ in pairs)
    recent = [(answer, label) for answer, label in pairs if until - answer.time <= sampled.RECENT]
    labelled = [(answer, label) for answer, label in recent if label != SKIPPED]
    skipped = len(recent) - len(labelled)
    accuracy = _measured([_is_right(answer, label, task, data) for answer, label in labelled], skipped)
    if accuracy is None:
        return None
    score = Production(
        version=recent[0][0].version,
        since=min(answer.time for answer, _ in recent),
        until=until,
        images=accuracy.images,
        skipped=skipped,
        accuracy=accuracy.share,
        interval=accuracy.interval,
    )
    if task.finds_anomalies:
        flags = [(_said(answer, task, data) != task.normal, label) for answer, label in labelled]
        score.false_alarms = _measured([is_flagged for is_flagged, label in flags if label == task.normal])
        score.defects_found = _measured([is_flagged for is_flagged, label in flags if label != task.normal])
    return score


def production_of(root: Root, data: DataSettings) -> Production | None:
    """Returns None until a random image that a server captured has a label."""
    _, entry = ledger_entry.journal(root).head()
    if entry is None:
        return None
    by_version: dict[int, list[DrawnImage]] = {}
    for image in sampled.images(root):
        if image.served and image.served.ledger == entry.ledger:
            by_version.setdefault(image.served.version, []).append(image)
    if not by_version:
        return None
    labels = _labels(root, entry, [image for drawn in by_version.values() for image in drawn], data)
    for version in sorted(by_version, reverse=True):
        pairs = _counted(by_version[version], labels)
        if pairs and (score := _score(pairs, entry.task, data)):
            return score
    return None
