"""What `suggest`, `review` and `label` give. The module is light, so that `import everlens` is."""

import pydantic

# Of the images to label. It is the share of a small data set that is tested on.
RANDOM_SHARE = 0.2
PAGE_PICKS = 100
PAGE_PORT = 8502


class Suggestion(pydantic.BaseModel):
    """An image that is worth labelling. `label` is a guess, and None while there is nothing to guess from.

    With tags, the guess is `tags`, which may be empty, and `label` is the likeliest of them or None.
    For anomalies, `anomaly_score` is the one that `predict` gives.
    One that was drawn at `random` is for the test set, and has no guess, which would sway its label.

    Example: `[pick.path for pick in project.suggest("unlabelled", 50)]`.
    """

    path: str
    label: str | None
    reason: str
    tags: list[str] | None = None
    anomaly_score: float | None = None
    random: bool = False


class DoubtfulLabel(pydantic.BaseModel):
    """An image that looks like the class `suggested`. `score` estimates the chance that its `label` is wrong.

    With tags, `label` and `suggested` are whole sets, such as `crack|dent`, and `tags` and `suggested_tags`
    list them. They differ by `missing_tags` and `wrong_tags`. Without tags, those four are None.

    Example: `[doubt.path for doubt in project.review() if doubt.score > 0.9]`.
    """

    path: str
    label: str
    suggested: str
    score: float
    tags: list[str] | None = None
    suggested_tags: list[str] | None = None
    missing_tags: list[str] | None = None
    wrong_tags: list[str] | None = None


class LabelResult(pydantic.BaseModel):
    """The fields of `everlens label --json`. `tables` are the files that hold the answers.

    Example: `project.label("unlabelled").labelled`.
    """

    images: int
    labelled: int
    skipped: int
    tables: list[str]


def change_of(result: DoubtfulLabel) -> str:
    """Returns in words how the suggested tags differ from the label's, such as `add dent, remove rust`."""
    additions = [f"add {tag}" for tag in result.missing_tags or ()]
    removals = [f"remove {tag}" for tag in result.wrong_tags or ()]
    return ", ".join(additions + removals)
