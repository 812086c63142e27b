"""Captured images, without a server."""

import datetime

from components.artifacts.sampled import ServedAnswer
from components.artifacts.task import SINGLE
from components.config.data import DataSettings
from pipeline.inference.capture.claims import ClaimedImages
from pipeline.inference.capture.folder import Note
from pipeline.inference.capture.keeper import Capture, Keeper
from pipeline.inference.capture.limits import CaptureLimits

START = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)


def served(label="cat", minute=0, **fields):
    usual = {"task": SINGLE, "version": 1, "ledger": "", "time": START + datetime.timedelta(minutes=minute)}
    return ServedAnswer(label=label, **usual | fields)


def capture(content, reason="unsure", answer=None, **fields):
    return Capture(
        content, Note(reason=reason, served=answer or served(), answer={}, random_share=0.05, **fields)
    )


def keeper(folder, root="/no/root", labels=(), **limits):
    data = DataSettings(source="/no/source", labels=list(labels))
    return Keeper(str(folder), CaptureLimits(**limits), ClaimedImages(str(folder), str(root), data))
