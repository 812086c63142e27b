"""Stored JSON files. Each carries the version of its format."""

import json
from typing import ClassVar, TypeVar

import pydantic

from components import storage
from components.errors import EverlensError

AnyDocument = TypeVar("AnyDocument", bound="Document")


class NewerFormatError(EverlensError):
    """A file was written by a later release."""


class Document(pydantic.BaseModel):
    """Readers ignore fields they do not know, so adding an optional one needs no new format."""

    model_config = pydantic.ConfigDict(defer_build=True, protected_namespaces=())

    FORMAT: ClassVar[int] = 1

    def to_bytes(self) -> bytes:
        return json.dumps({"format": self.FORMAT, **self.model_dump(mode="json")}, indent=1).encode()

    def save(self, location: str) -> None:
        storage.write_bytes(location, self.to_bytes())

    @classmethod
    def load(cls: type[AnyDocument], location: str) -> AnyDocument:
        content = storage.read_bytes(location)
        try:
            fields = json.loads(content)
            version = fields["format"]
            if version > cls.FORMAT:
                raise NewerFormatError(
                    f"{location} has format {version}, and this Everlens reads up to {cls.FORMAT}. "
                    "Upgrade Everlens to use this root."
                )
            del fields["format"]
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise EverlensError(f"{location} is damaged. Restore it from a backup. ({error})") from error
