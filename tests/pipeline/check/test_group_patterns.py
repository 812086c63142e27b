import collections
import re

import pytest

from pipeline.check.group_patterns import propose


def named(template, parts=range(40), shots=range(4)):
    """Each path's part. Both classes count their parts from 0."""
    return {
        template.format(label=label, part=part, shot=shot, serial=f"{7919 * (part * 9 + shot) % 10007}"): (
            f"{label}{part}"
        )
        for label in ("cat", "dog")
        for part in parts
        for shot in shots
    }


@pytest.mark.parametrize(
    "template",
    [
        "{label}/part {part}/{shot}.jpg",
        "{label}/{part}/camera{shot}/photo.jpg",
        "{label}/IMG_{part}_{shot}.jpg",
        "{label}/IMG_{part} ({shot}).jpg",
        "{label}/{part}_jpg.rf.{serial}.jpg",
        "{label}/aug_{shot}_photo-{part}.png",
        "{label}/exp{shot}_{part}_{serial}.jpg",
        "{label}/clip{part}frame{shot}.jpg",
    ],
)
def test_the_proposed_pattern_gives_the_groups(template):
    parts = named(template)
    pattern = propose(list(parts), list(parts.values()))
    groups = collections.defaultdict(list)
    for path, part in parts.items():
        groups[re.search(pattern, path).groups()].append(part)
    assert sorted(groups.values()) == sorted([part] * 4 for part in set(parts.values()))


@pytest.mark.parametrize("template", ["{label}/{serial}.jpg", "{label}/exp{shot}_num_{serial}.jpg"])
def test_nothing_is_proposed_if_only_the_class_is_shared(template):
    parts = named(template)
    assert propose(list(parts), list(parts.values())) is None


def test_nothing_is_proposed_for_a_few_stray_duplicates():
    template = "{label}/{part}_{shot}.jpg"
    parts = named(template, shots=[0]) | named(template, parts=[0, 1], shots=[1])
    assert propose(list(parts), list(parts.values())) is None
