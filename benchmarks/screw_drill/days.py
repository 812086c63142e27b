"""Plays the days through the real command line. Each day's record is a file, so the drill can be resumed."""

import json
import pathlib
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.command import everlens
from benchmarks.screw_drill.examiner import Examiner, PhotoAnswer, tally
from benchmarks.screw_drill.photos import PITTED, PLACE_PATTERN, SOUND, ScrewPhoto, fill_in
from components.artifacts.model_card import ModelCard
from components.io.root import Root
from components.registry.serving import served_model

Record = dict[str, Any]

_ROOT = "root"


def _copy(photos: Sequence[ScrewPhoto], folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        shutil.copyfile(photo.path, folder / photo.path.name)


def _by_place(answers: Sequence[PhotoAnswer]) -> Record:
    return {
        "inside": tally([answer for answer in answers if not answer.photo.is_outside]),
        "outside": tally([answer for answer in answers if answer.photo.is_outside]),
        "scores": {answer.photo.path.name: round(answer.score, 3) for answer in answers},
    }


class ScrewProject:
    def __init__(self, folder: pathlib.Path, photos: Sequence[ScrewPhoto], picks: int) -> None:
        self.folder = folder
        self.photos = photos
        self.examiner = Examiner(folder / "patches")
        self._picks = picks
        # A copy, since cleaning removes old versions.
        self.first_model = folder / "first-model"

    @property
    def served_dir(self) -> str:
        served = served_model(Root(str(self.folder / _ROOT)))
        assert served
        return served.model_dir

    def run(self, root: str = _ROOT, settings: Mapping[str, object] | None = None) -> Record:
        self.examiner.lend_patches(self.folder / root)
        return everlens(self.folder, "run", settings={"root": root, **(settings or {})})

    def _first_day(self, photos: Sequence[ScrewPhoto]) -> Record:
        """Files every photo as sound, since the screw is new."""
        inside = [photo for photo in photos if not photo.is_outside]
        _copy(inside, self.folder / "photos" / SOUND)
        (self.folder / "labels").mkdir(exist_ok=True)
        keys = {"root": _ROOT, "data.labels": "labels", "data.group_pattern": PLACE_PATTERN}
        everlens(self.folder, "init", "photos", "--force", settings=keys)
        result = self.run()
        if result["outcome"] != "promoted":
            raise SystemExit(f"The first run ended as {result['outcome']}: {result['reason']}")
        shutil.copytree(self.served_dir, self.first_model)
        return {"labelled": len(inside), "labelled_pits": 0, "runs": [result]}

    def _label_picks(self, day: str, photos: Sequence[ScrewPhoto]) -> list[str]:
        sheet = self.folder / "labels" / f"{day}.csv"
        if not sheet.exists():
            pool = self.folder / "unlabelled" / day
            _copy([photo for photo in photos if not photo.is_outside], pool)
            self.examiner.lend_patches(self.folder / _ROOT)
            only_picks = ("--count", self._picks, "--random-share", 0)
            reply = everlens(self.folder, "suggest", pool, *only_picks, "-o", sheet)
            if not sheet.exists():
                raise SystemExit(f"`suggest` wrote no sheet on {day}: {reply}")
        return fill_in(sheet, photos)

    def _later_day(self, day: str, photos: Sequence[ScrewPhoto]) -> Record:
        card = ModelCard.of(self.served_dir)
        assert card.decisions.alarm
        record = {
            "classes": card.classes,
            "alarm": card.decisions.alarm.model_dump(),
            "served": _by_place(self.examiner.answers(self.served_dir, photos)),
            "first_model": _by_place(self.examiner.answers(str(self.first_model), photos)),
        }
        labels = self._label_picks(day, photos)
        runs = [self.run()]
        # The labels are true, so their owner would vouch for them. The stop stays on the record, as a fault.
        if runs[0]["outcome"] == "bad-data":
            everlens(self.folder, "check", "--accept")
            runs.append(self.run())
        return record | {"labelled": len(labels), "labelled_pits": labels.count(PITTED), "runs": runs}

    def play(self, day: str) -> Record:
        """Returns the day's record, and plays the day if it has none. Days are played in their order."""
        file = self.folder / "days" / f"{day}.json"
        if not file.exists():
            photos = [photo for photo in self.photos if photo.day == day]
            record = self._later_day(day, photos) if self.first_model.exists() else self._first_day(photos)
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps({"day": day, **record}, indent=1))
        return json.loads(file.read_text())
