"""What an exported model says about itself, in its `assets.extra` folder."""

import math
from collections.abc import Collection, Mapping

import pydantic

from components.config.networks import View, input_shape
from components.io import storage
from components.io.documents import Document

EXTRA_ASSETS = "assets.extra"
# Where TFX's components look for the SavedModel inside a Model artifact.
SERVING_FOLDER = "Format-Serving"


class Architecture(pydantic.BaseModel):
    """A network and the picture it is shown."""

    name: str
    image_size: int
    channels: int = 3
    view: View = "crop"
    # The share of the short side that the `crop` view keeps for evaluation.
    crop_fraction: float = 0.875
    # The width over the height of the network's input. It has about the area of a square of `image_size`.
    aspect: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return input_shape(self.image_size, self.aspect)

    def describe(self) -> str:
        height, width = self.shape
        size = f"{width} px" if height == width else f"{width} x {height} px"
        return f"{self.name} at {size} ({'central crop' if self.view == 'crop' else 'whole frame'})"

    @property
    def needed_short_side(self) -> int:
        """The short side that a stored image needs, so that evaluation never enlarges it."""
        return math.ceil(self.image_size / self.crop_fraction) if self.view == "crop" else self.image_size


class Normalisation(pydantic.BaseModel):
    """Applied to pixels in 0..255, one value a channel."""

    mean: list[float]
    deviation: list[float]


class ModelCard(Document):
    architecture: Architecture
    normalisation: Normalisation
    # Class names, in the order of the `probabilities` output.
    classes: list[str]
    temperature: float = 1.0
    # Whether the weights descend from pretrained ones.
    pretrained: bool = False
    # What this line of models began from: `none`, `imagenet`, or the digest of a weights file.
    origin: str = "none"
    ledger: str = ""
    # `data.rename` as it was in training.
    renamed: dict[str, str] = {}

    def classes_today(self, renamed: Mapping[str, str], present: Collection[str]) -> list[str]:
        """A class stays itself when its entry in `data.rename` is added, changed or removed."""

        def today(name: str) -> str:
            labels = [name, *(label for label, given in self.renamed.items() if given == name)]
            successors = {renamed.get(label, label) for label in labels}.intersection(present)
            return successors.pop() if name not in present and len(successors) == 1 else name

        return list(map(today, self.classes))

    @staticmethod
    def location(model_dir: str) -> str:
        return storage.join(model_dir, EXTRA_ASSETS, "model.json")

    @classmethod
    def of(cls, model_dir: str) -> "ModelCard":
        return cls.load(cls.location(model_dir))
