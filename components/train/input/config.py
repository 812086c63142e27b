"""What the dataset builder is to build."""

from typing import Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveInt

from components.artifacts import records
from components.config import backbones, networks
from components.config.networks import View
from components.config.section import Section
from components.config.train import ServiceSharding, Share, check_service_address

# A smaller crop often loses a tagged object, while the label still names it.
MIN_CROP_AREA_FOR_TAGS = 0.75


class DatasetConfig(Section):
    """DatasetBuilder's arguments, checked and frozen. The manual describes them.

    Example:
        DatasetConfig(data_dir="records", split="validation", num_classes=5, image_size=160)
    """

    builder: Literal["records", "tfds", "synthetic"] = "records"
    # `train` is shuffled, augmented and repeated. Any other split is read once, in the evaluation view.
    split: str = records.TRAIN
    # Records: these files, or else those that match `<data_dir>/<split>*`.
    files: list[str] = []
    data_dir: str | None = None
    # TFDS: the data set's name, and whether images stay encoded until they are cropped.
    name: str | None = None
    skip_decoding: bool = True

    num_classes: PositiveInt
    # The record label of each class. By default they are 1 to num_classes.
    class_ids: list[PositiveInt] | None = None
    # An example has any number of classes, or none. `label` is then a float32 0 or 1 for each class.
    multi_label: bool = False
    # If not 0, `label` is this many floats from each record's `image/targets`, such as a teacher's answers.
    targets: pydantic.NonNegativeInt = 0

    image_size: PositiveInt = 224
    # The width over the height of the `whole` and `shift` views. Their area stays that of the square.
    aspect: pydantic.PositiveFloat = 1.0
    channels: Literal[1, 3] = 3
    dtype: Literal["uint8", "float32", "bfloat16", "float16"] = "uint8"
    batch_size: PositiveInt = 128
    batch_per_replica: bool = True
    one_hot: bool = False
    mean_subtract: bool = False
    standardize: bool = False
    mean: list[float] = backbones.IMAGENET_MEAN
    deviation: list[pydantic.PositiveFloat] = backbones.IMAGENET_DEVIATION

    repeat: bool = True
    shuffle_buffer: PositiveInt = 10_000
    file_shuffle_buffer: PositiveInt = 1024
    cache: Literal["none", "memory", "disk"] = "none"
    cache_dir: str | None = None
    # Whether the cache holds pixels, or the much smaller encoded images.
    cache_decoded: bool = True
    seed: int = 0
    deterministic: bool = False

    view: View = "crop"
    crop_fraction: float = Field(0.875, gt=0, le=1)
    # With `multi_label` the default is 0.75.
    min_crop_area: float = Field(0.1, gt=0, le=1)
    flip: bool = True
    randaugment: Share = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: Share = 0.0

    tf_data_service: str | None = None
    service_sharding: ServiceSharding = "dynamic"
    # Readers with one name share one stream. A finished name yields nothing ever after.
    job_name: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return networks.input_shape(self.image_size, self.aspect)

    @property
    def training(self) -> bool:
        return self.split == records.TRAIN

    @property
    def uses_service(self) -> bool:
        return self.training and self.tf_data_service is not None

    @property
    def is_dealt_out(self) -> bool:
        """Whether a service's dispatcher hands the files to its workers, one at a time."""
        return self.uses_service and self.service_sharding == "dynamic"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _wide_crops_for_tags(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("multi_label"):
            return {"min_crop_area": MIN_CROP_AREA_FOR_TAGS} | fields
        return fields

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "DatasetConfig":
        normalises = self.mean_subtract or self.standardize
        if self.builder == "records" and not (self.files or self.data_dir):
            raise ValueError("the records builder needs files or data_dir")
        if self.builder == "tfds" and not self.name:
            raise ValueError("the tfds builder needs a name")
        if self.class_ids is not None and len(set(self.class_ids)) != self.num_classes:
            raise ValueError("class_ids needs one distinct id for each class")
        if self.view == "crop" and self.aspect != 1:
            raise ValueError("the crop view is square; remove aspect, or set view to whole")
        if normalises and self.dtype == "uint8":
            raise ValueError("mean_subtract and standardize need a float dtype")
        if normalises and not len(self.mean) == len(self.deviation) == self.channels:
            raise ValueError("mean and deviation need one value for each channel")
        if (self.mixup or self.cutmix) and not (self.one_hot or self.multi_label):
            raise ValueError("mixup and cutmix blend labels, so they need one_hot")
        if self.targets and (self.builder != "records" or self.one_hot):
            raise ValueError("targets are read from records, and take the place of one_hot")
        if self.cache == "disk" and not self.cache_dir:
            raise ValueError("a disk cache needs cache_dir")
        if self.tf_data_service is not None:
            check_service_address(self.tf_data_service)
        if self.uses_service and self.deterministic:
            raise ValueError("a tf.data service deals batches in no fixed order; turn off deterministic")
        return self
