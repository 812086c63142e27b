"""TFX's Transform, set up to analyse the training summaries and materialise nothing."""

from tfx import types
from tfx.components.transform import component
from tfx.proto import transform_pb2

from components.artifacts import records


class Transform(component.Transform):
    """Computes the channel means, the deviations and the class frequencies of the training split.

    Args:
        summaries, schema: ExampleGen's `summaries`, and SchemaGen's output for them.
    Outputs:
        transform_graph: Those figures, for the Trainer.
    Example:
        Transform(summaries=example_gen.outputs["summaries"], schema=schema_gen.outputs["schema"])
    """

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
