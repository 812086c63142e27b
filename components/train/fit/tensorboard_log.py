"""Each epoch's figures, for TensorBoard."""

import contextlib
import os
import tempfile

import tensorflow as tf

from components.artifacts.training import Epoch
from components.io import storage


class TensorBoardLog(contextlib.ExitStack):
    """Written locally and copied after each epoch, since a bucket cannot append. None writes nothing."""

    def __init__(self, folder: str | None) -> None:
        super().__init__()
        self._folder = folder

    def __enter__(self) -> "TensorBoardLog":
        if self._folder:
            self._local = self.enter_context(tempfile.TemporaryDirectory(prefix="everlens-"))
            self._writer = tf.summary.create_file_writer(self._local, filename_suffix=f".{os.getpid()}")
            self.callback(self._writer.close)
        return self

    def write(self, epoch: Epoch, step: int, learning_rate: float) -> None:
        if not self._folder:
            return
        figures = epoch.model_dump(exclude={"epoch"}, exclude_none=True) | {"learning_rate": learning_rate}
        # tf.summary.scalar would import TensorBoard, which a training image need not hold.
        metadata = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
        with self._writer.as_default():
            for name, value in figures.items():
                tf.summary.write(name, tf.constant(value, tf.float32), step, metadata)
        self._writer.flush()
        storage.copy_folder(self._local, self._folder)
