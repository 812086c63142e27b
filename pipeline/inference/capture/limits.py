"""How much a server captures."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class CaptureLimits:
    # Of all images, whatever their answer.
    share: float = 0.05
    # Of the whole folder, less the images that have a label or wait for one.
    files: int = 10_000
    megabytes: float = 2000

    @property
    def bytes(self) -> float:
        return self.megabytes * 10**6
