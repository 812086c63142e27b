"""`everlens suggest`: the pool's images that are most worth labelling."""

from components.artifacts.task import Task
from components.settings import Settings
from pipeline.labelling import picking, selection
from pipeline.labelling.anomalies.inspections import map_picture
from pipeline.labelling.drawing import AT_RANDOM, PickedImage
from pipeline.labelling.encoder import Encoder
from pipeline.labelling.handover import Handover, Item
from pipeline.labelling.results import Suggestion


def _suggestion(path: str, pick: selection.Pick, task: Task) -> Suggestion:
    suggestion = Suggestion(path=path, label=pick.likeliest, reason=pick.reason)
    if task.has_tags:
        suggestion.tags = list(task.members(pick.guess)) if pick.guess else None
    if pick.anomaly_score is not None:
        suggestion.anomaly_score = pick.anomaly_score
    if pick is AT_RANDOM:
        suggestion.random = True
    return suggestion


def _item(image: PickedImage, encoder: Encoder, *, is_pictured: bool) -> Item:
    path, pick, appearance = image
    picture = None
    if is_pictured and pick.defect_map is not None:
        picture = map_picture(appearance.stored, pick.defect_map, encoder.architecture)
    # The label stays empty, or a guess that nobody looked at would come back as one.
    return Item(path, "", pick.guess, {"reason": pick.reason}, pick.reason, appearance.stored, picture)


def suggest(
    settings: Settings, folder: str, count: int, random_share: float, handover: Handover, *, has_source: bool
) -> list[Suggestion]:
    chosen = picking.choose(settings, folder, count, random_share, has_source=has_source)
    images = [*chosen.picks, *chosen.drawn]
    items = [
        _item(image, chosen.encoder, is_pictured=number < handover.MOST_PICTURES)
        for number, image in enumerate(images)
    ]
    handover.write(items, chosen.images.classes if chosen.images else [], ["reason"], chosen.task)
    return [_suggestion(image.path, image.pick, chosen.task) for image in images]
