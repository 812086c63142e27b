"""Makes an edge file of a model, and accepts it only once it has been run beside that model."""

import contextlib
import dataclasses
import importlib
import os
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np
from more_itertools import take

from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.config.backbones import BACKBONES
from components.config.data import DataSettings
from components.errors import EverlensError
from components.io.processes import release_freed_memory, silenced
from components.io.root import Root
from components.registry import own_scale
from components.registry.loading import LoadedModel
from components.tasks import Runner
from pipeline.inference.edge import agreement, graph
from pipeline.inference.edge.graph import Portable
from pipeline.inference.edge.latency import latency_ms, noise_image
from pipeline.inference.edge.quantisation import CALIBRATION_IMAGES, RANKING_IMAGES
from pipeline.inference.edge.trial import Answerer, AnyTrial, NamedOutputs, fault_of, outputs_on, trial_of
from pipeline.inference.edge.trial_images import calibration_images
from pipeline.inference.results import EdgeFormat


@dataclasses.dataclass(frozen=True)
class Converted:
    file: str
    # What an int8 file was made from, or else the file itself.
    float_file: str
    answer: Answerer
    trial: AnyTrial
    latency_ms: float
    is_int8: bool
    # Only for an int8 file.
    float_latency_ms: float | None = None
    float_layers: int | None = None


class _Try(NamedTuple):
    file: str
    is_int8: bool
    float_layers: int | None = None
    # Whether its labels are held against the teacher's afterwards, so that only its calibration counts.
    is_judged_later: bool = False


def _is_transformer(portable: Portable) -> bool:
    backbone = BACKBONES.get(portable.card.architecture.name)
    return backbone is not None and backbone.is_transformer


@dataclasses.dataclass(frozen=True)
class Converter:
    root: Root
    data: DataSettings
    version: int
    format: EdgeFormat
    int8: bool
    # The images to try a file on, and the labels of the first, which are test images.
    images: list[StoredImage]
    test_labels: list[str]
    scratch: str
    runner: Runner

    @property
    def is_for_accelerator(self) -> bool:
        """Returns whether the network must work in integers throughout, which a transformer cannot."""
        return self.int8 and self.format == "litert"

    def _module(self, kind: str) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.format}_{kind}")

    @contextlib.contextmanager
    def _converting(self, card: ModelCard) -> Iterator[None]:
        try:
            with silenced():
                yield
        except Exception as error:  # Converters raise errors of all kinds.
            name = card.architecture.name
            raise EverlensError(f"{name} cannot be exported to {self.format}: {error}") from error
        finally:
            release_freed_memory()

    def float_file(self, portable: Portable) -> str:
        """Writes one, and returns its place, which the next one takes."""
        file = os.path.join(self.scratch, f"float.{self.format}")
        with self._converting(portable.card):
            self._module("file").write(portable, graph.metadata(portable.card, self.version), file)
        return file

    def latency_ms(self, file: str, card: ModelCard) -> float:
        with self._converting(card):
            return latency_ms(self._module("file").runtime(file), noise_image(card.architecture))

    def _answerer(self, file: str, card: ModelCard) -> Answerer:
        with self._converting(card):
            runtime = self._module("file").runtime(file)
            view = graph.viewer(card.architecture)

        def answer(contents: list[bytes]) -> NamedOutputs:
            # As on a device. A dynamic int8 file would share its scales among the images of a batch.
            answers = [runtime(pixels[None]) for pixels in view(contents)]
            return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}

        return answer

    def _training_pixels(self, card: ModelCard, count: int) -> np.ndarray:
        images = [own_scale.image_for(card, image) for image in calibration_images(self.root, count)]
        with self._converting(card):
            return graph.viewer(card.architecture)([image.content for image in images])

    def _dynamic_file(self, portable: Portable, float_file: str) -> str:
        pixels = self._training_pixels(portable.card, RANKING_IMAGES)
        file = os.path.join(self.scratch, f"int8.{self.format}")
        metadata = graph.metadata(portable.card, self.version)
        with self._converting(portable.card):
            self._module("int8").write_dynamic(portable, metadata, float_file, pixels, file)
        return file

    def student_file(self, portable: Portable) -> str:
        """Writes the file that shows a student's size and speed, and returns its place."""
        float_file = self.float_file(portable)
        return self._dynamic_file(portable, float_file) if _is_transformer(portable) else float_file

    def _int8_files(self, portable: Portable, float_file: str) -> Iterator[_Try]:
        card = portable.card
        pixels = self._training_pixels(card, CALIBRATION_IMAGES)
        file = os.path.join(self.scratch, f"int8.{self.format}")
        with self._converting(card):
            metadata = graph.metadata(card, self.version)
            tries = self._module("int8").int8_files(portable, metadata, float_file, pixels, file)
        while True:
            with self._converting(card):
                written = take(1, tries)
            if not written:
                return
            yield _Try(file, is_int8=True, float_layers=written[0])

    def _tries(self, portable: Portable, float_file: str, *, is_student: bool) -> Iterator[_Try]:
        is_transformer = _is_transformer(portable)
        if is_transformer and is_student:
            # It is small and fast only in int8, which costs it next to nothing.
            yield _Try(self._dynamic_file(portable, float_file), is_int8=True, is_judged_later=True)
        if not self.int8:
            yield _Try(float_file, is_int8=False)
            return
        yield from self._int8_files(portable, float_file)
        if is_transformer and not is_student and self.format == "onnx":
            # The try before rounds its widest layers too.
            yield _Try(self._dynamic_file(portable, float_file), is_int8=True)

    def outputs_of(self, answer: Answerer, card: ModelCard) -> NamedOutputs:
        return outputs_on(self.images, answer, card, self.runner)

    def convert(self, portable: Portable, expected: NamedOutputs, *, is_student: bool = False) -> Converted:
        """Returns the fastest file that gives the `expected` outputs, or raises EverlensError."""
        card = portable.card
        float_file = self.float_file(portable)
        tries = self._tries(portable, float_file, is_student=is_student)
        for file, is_int8, float_layers, is_judged_later in tries:
            answer = self._answerer(file, card)
            outputs = self.outputs_of(answer, card)
            trial = trial_of(card, expected, outputs, self.test_labels, self.data)
            if is_judged_later:
                fault = agreement.shift_fault(expected["probabilities"], outputs["probabilities"])
            else:
                fault = fault_of(trial, int8=is_int8)
            fault = fault or agreement.flag_fault(expected, outputs, int8=is_int8)
            if fault is None:
                float_latency_ms = self.latency_ms(float_file, card) if is_int8 else None
                return Converted(
                    file,
                    float_file,
                    answer,
                    trial,
                    self.latency_ms(file, card),
                    is_int8,
                    float_latency_ms,
                    float_layers,
                )
        advice = "Leave out --int8, or try the other format." if self.int8 else "Try the other format."
        raise EverlensError(
            f"Nothing was written, since the {self.format} file does not answer as the model does: "
            f"{fault}. {advice}"
        )

    def convert_published(self, model: LoadedModel) -> Converted:
        """Returns a file that answers as the version's SavedModel does."""

        def answer(contents: list[bytes]) -> NamedOutputs:
            answers = model.answer_files(contents)
            return {name: rows for name, rows in answers._asdict().items() if rows is not None}

        expected = self.outputs_of(answer, model.card)
        model.unload()
        with silenced():
            portable = Portable.of(model.model_dir)
        return self.convert(portable, expected)

    def convert_student(self, portable: Portable) -> Converted:
        """Returns a file that answers as the network does in TensorFlow."""
        classify = graph.portable_module(portable).classify
        view = graph.viewer(portable.card.architecture)

        def answer(contents: list[bytes]) -> NamedOutputs:
            return {name: rows.numpy() for name, rows in classify(view(contents)).items()}

        return self.convert(portable, self.outputs_of(answer, portable.card), is_student=True)
