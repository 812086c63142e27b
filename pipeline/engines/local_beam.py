"""Two changes to Beam's options for the length of a local run."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions


@functools.cache
def _parsed(view_type: Any, flags: tuple[str, ...]) -> Any:
    return view_type(list(flags))


def _view_as(options: Any, view_type: Any) -> Any:
    """As Beam's own, which builds an argument parser on each of its thousands of calls."""
    parsed = view_type(None) if options._flags is None else _parsed(view_type, tuple(options._flags))
    for name, default in vars(parsed._visible_options).items():
        if name not in options._all_options:
            options._all_options[name] = copy.deepcopy(default)
    view = object.__new__(view_type)
    vars(view).update(vars(parsed), _flags=options._flags, _all_options=options._all_options)
    return view


@contextlib.contextmanager
def local_beam() -> Iterator[None]:
    with (
        # BeamDagRunner takes no options for its own pipeline, and the default runner downloads a binary.
        mock.patch.object(StandardOptions, "DEFAULT_RUNNER", "FnApiRunner"),
        mock.patch.object(PipelineOptions, "view_as", _view_as),
    ):
        yield
