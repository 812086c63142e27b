"""TFX's Transform, set up to analyse the training summaries and materialise nothing."""

from tfx import types
from tfx.components.transform import component
from tfx.proto import transform_pb2

from components import records


class Transform(component.Transform):
    def __init__(self, *, summaries: types.BaseChannel, schema: types.BaseChannel) -> None:
        super().__init__(
            examples=summaries,
            schema=schema,
            # A module_file would be built into a wheel and installed in mid-run.
            preprocessing_fn="components.transform.preprocessing.preprocessing_fn",
            splits_config=transform_pb2.SplitsConfig(analyze=[records.TRAIN]),
            materialize=False,
            disable_analyzer_cache=True,
            disable_statistics=True,
        )
