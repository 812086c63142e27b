"""The folders under a root, which holds all that Everlens writes."""

import dataclasses
import os

from components.io import storage


@dataclasses.dataclass(frozen=True)
class Root:
    location: str

    def owns(self, location: str) -> bool:
        """Whether a location lies in a folder whose files Everlens may replace or remove."""
        folders = (self.state(), self.serving(), self.store(), self.work(), self.runs(), self.tfx())
        real = str if storage.is_remote(location) else os.path.realpath
        return any(storage.join(real(location), "").startswith(storage.join(real(it), "")) for it in folders)

    def state(self, *names: str) -> str:
        """What cannot be rebuilt: the split ledger, accepted data, and the histories."""
        return storage.join(self.location, "state", *names)

    def serving(self, version: int | None = None) -> str:
        return storage.join(self.location, "serving", *([] if version is None else [str(version)]))

    def store(self, *names: str) -> str:
        """Record shards and indexes, reused from run to run. All can be rebuilt."""
        return storage.join(self.location, "store", *names)

    def work(self, *names: str) -> str:
        """Checkpoints of unfinished training."""
        return storage.join(self.location, "work", *names)

    def runs(self, *names: str) -> str:
        return storage.join(self.location, "runs", *names)

    def tfx(self, *names: str) -> str:
        """TFX's artifacts and metadata database."""
        return storage.join(self.location, "tfx", *names)
