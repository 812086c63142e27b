"""The folders under a root, which holds all that Everlens writes."""

import dataclasses

from components import storage


@dataclasses.dataclass(frozen=True)
class Root:
    location: str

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
