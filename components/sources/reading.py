"""How a source was read, for its owner to check."""

import dataclasses


@dataclasses.dataclass
class Reading:
    # Its kind, and where the labels come from.
    words: str = ""
    warnings: list[str] = dataclasses.field(default_factory=list)
    # Whether the first release took other classes or images from such a source.
    corrects_first_release: bool = False

    def correct(self, warning: str = "") -> None:
        self.corrects_first_release = True
        self.warnings += filter(None, [warning])
