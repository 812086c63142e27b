"""`everlens review`: the labels that are most likely to be wrong."""

from components.artifacts.task import Task
from components.errors import InvalidError
from components.io.root import Root
from components.settings import Settings
from components.sources.page_labels import FILED_AS
from pipeline.check.summary import read_data
from pipeline.engines.local.lock import exclusive_use
from pipeline.labelling.anomalies.doubts import ranked_anomaly_doubts
from pipeline.labelling.anomalies.inspections import map_picture
from pipeline.labelling.doubts import Doubt, ranked_doubts
from pipeline.labelling.handover import Handover, Item
from pipeline.labelling.project_images import ProjectImages
from pipeline.labelling.results import DoubtfulLabel, change_of
from pipeline.terminal import run_with_bar


def _result(doubt: Doubt, path: str, label: str, task: Task) -> DoubtfulLabel:
    result = DoubtfulLabel(path=path, label=label, suggested=doubt.suggested, score=round(doubt.score, 4))
    if task.has_tags:
        result.tags = list(task.members(label))
        result.suggested_tags = list(task.members(doubt.suggested))
        result.missing_tags = [tag for tag in result.suggested_tags if tag not in result.tags]
        result.wrong_tags = [tag for tag in result.tags if tag not in result.suggested_tags]
    return result


def _item(result: DoubtfulLabel, content: bytes | None, defect_map: str | None) -> Item:
    caption = f"Filed as {result.label}, which is {result.score:.0%} likely to be wrong."
    notes = {"score": result.score, FILED_AS: result.label}
    if change := change_of(result):
        caption += f" Suggested: {change}."
        notes["change"] = change
    return Item(result.path, result.label, result.suggested, notes, caption, content, defect_map)


def ranked(images: ProjectImages, seed: int) -> list[Doubt]:
    """Returns the contradicted labels of a batch that the data check has stopped, and then all the others."""
    return ranked_anomaly_doubts(images, seed) if images.task.finds_anomalies else ranked_doubts(images, seed)


def review(settings: Settings, count: int | None, handover: Handover) -> list[DoubtfulLabel]:
    """Returns the most doubtful labels: without a `count`, those that the model would change."""
    if count is not None and count < 1:
        raise InvalidError("The count must be 1 or more. Leave it out to list every doubtful label.")
    with exclusive_use(Root(settings.root)):
        images = ProjectImages(read_data(settings, run_with_bar))
        doubts = ranked(images, settings.train.seed)
        doubts = doubts[:count] if count else [doubt for doubt in doubts if doubt.is_contradicted]
        pictured = {doubt.image_id for doubt in doubts[: handover.MOST_PICTURES]}
        contents = {image.id: image.content for image in images.read_images(pictured)}
    results = []
    items = []
    for doubt in doubts:
        entry = images.entries[doubt.image_id]
        result = _result(doubt, entry.path, entry.label, images.task)
        results.append(result)
        content = contents.get(doubt.image_id)
        picture = None
        if content and doubt.defect_map is not None:
            picture = map_picture(content, doubt.defect_map, images.encoder.architecture)
        items.append(_item(result, content, picture))
    notes = ["score", FILED_AS, "change"] if images.task.has_tags else ["score", FILED_AS]
    handover.write(items, images.classes, notes, images.task)
    return results
