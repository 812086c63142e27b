"""The times that the owner vouched for the labels, with `everlens check --accept`."""

import datetime

import pydantic

from components.io.documents import Document, Journal, now
from components.io.root import Root


class Acceptance(Document):
    # The images of this generation of the data, and of earlier ones, are not suspected of wrong labels.
    generation: int
    time: datetime.datetime = pydantic.Field(default_factory=now)


def journal(root: Root) -> Journal[Acceptance]:
    return Journal(root.state("acceptances"), Acceptance, is_vital=False)


def latest(root: Root) -> Acceptance:
    never = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)
    return journal(root).head()[1] or Acceptance(generation=0, time=never)


def record(root: Root, generation: int) -> None:
    journal(root).append(Acceptance(generation=generation), after=max(journal(root).numbers(), default=0))
