"""`everlens init`: a short, commented configuration that suits the data."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
import yaml

from components.artifacts.task import Task
from components.config.section import absolute
from components.errors import InvalidError
from components.io import ownership, storage
from components.io.root import Root
from components.io.text import readable
from components.io.wording import printable
from components.settings import DEFAULT_ROOT, Settings
from pipeline.check.forecast import alarms_in_words, counted_decisions, evidence_in_words
from pipeline.cli.command import Invocation, Reply
from pipeline.config import DEFAULT_FILE, load_settings
from pipeline.outputs import require_no_data

_HEADING = (
    "# `everlens run` reads this file. Relative paths start from its folder.\n"
    "# Every other key has a default; the manual's Configuration page lists them.\n"
)
_VALUE_WIDTH = 28
_ROOT_COMMENT = "all that Everlens writes; models are served from serving/<N>/"


def _portable(location: str, folder: str) -> str:
    """Returns a relative path for what lies inside the file's folder, so that the two can move together."""
    if storage.has_scheme(location) or os.path.commonpath([location, folder]) != folder:
        return location
    return "." if location == folder else f"./{os.path.relpath(location, folder)}"


def _merged(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in extra.items():
        merged[key] = _merged(base.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def _on_one_line(value: Any) -> str:
    """Returns the value as YAML writes it inside a list, which is on one line and quoted where it must be."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=True, width=1e9
    )
    return text.strip().removeprefix("[").removesuffix("]")


def _lines(fields: Mapping[str, Any], comments: Mapping[str, str], prefix: str = "") -> Iterator[str]:
    indent = "  " * prefix.count(".")
    for key, value in fields.items():
        if isinstance(value, dict) and not prefix:
            yield f"{key}:"
            yield from _lines(value, comments, f"{key}.")
            continue
        line = f"{indent}{key}: {_on_one_line(value)}"
        comment = comments.get(prefix + key)
        yield f"{line:<{_VALUE_WIDTH}} # {comment}" if comment else line


def _suggested_keys(settings: Settings, task: Task, *, is_searched: bool) -> dict[str, Any]:
    """Returns the keys that a user is likeliest to look for, at the values that hold now."""
    keys: dict[str, Any] = {
        "name": os.path.splitext(os.path.basename(settings.data.source))[0] or settings.name,
        "root": None,
        "data": {"source": None},
        "model": {"name": "auto"},
    }
    if task.finds_anomalies:
        # Defects that come before the first run would otherwise make this a classifier.
        keys["data"] |= {"task": task.name, "normal": task.normal}
        keys["decide"] = {"false_alarms": settings.decide.false_alarms}
    else:
        keys["train"] = {"effort" if is_searched else "epochs": "auto", "view": "auto"}
        keys["gate"] = {"margin": "auto"}
    return keys | {"operations": {"clean_after_run": True}}


def _forecast_lines(facts: Mapping[str, Any]) -> list[str]:
    if anomaly := facts["anomaly"]:
        caveat = "These counts assume that no two images are related. `everlens check` finds those that are."
        return [alarms_in_words(anomaly), evidence_in_words(anomaly), caveat]
    return [
        f"About {facts['test_images']:,} will be test images. The gate's margin starts at about "
        f"{facts['margin']:g}, and narrows as they grow."
    ]


def _describe(settings: Settings, folder: str) -> tuple[str, dict[str, Any], str]:
    """Returns the file's text, what it was made from, and the data and the network in words."""
    from components.artifacts.plan import describe_network
    from components.evaluate.gate.margins import auto_margin
    from components.ingest.splits.shares import expected_test_images
    from components.plan.search_space import plan_network
    from components.sources.survey import survey
    from pipeline.check import alarm_forecast

    surveyed = survey(settings.data, Root(settings.root))
    network, search = plan_network(settings, None, surveyed)
    words = describe_network(network, search)
    test_images = expected_test_images(surveyed, settings.data)
    classes_an_image = sum(surveyed.class_counts.values()) / surveyed.images
    supported = auto_margin(counted_decisions(surveyed.task, test_images * classes_an_image))
    anomaly = None
    if surveyed.task.finds_anomalies:
        anomaly = alarm_forecast.of_survey(surveyed, settings.data, settings.decide.false_alarms)
    suggested = _suggested_keys(settings, surveyed.task, is_searched=search is not None)
    fields = _merged(suggested, settings.model_dump(mode="json", exclude_unset=True))
    fields["root"] = _portable(settings.root, folder)
    fields["data"]["source"] = _portable(settings.data.source, folder)
    if settings.data.images:
        fields["data"]["images"] = _portable(settings.data.images, folder)
    comments = {
        "root": _ROOT_COMMENT,
        "data.source": f"{surveyed.size_in_words} today",
        "data.normal": "the sound class; every other is a kind of defect",
        "decide.false_alarms": "the share of sound images that may be flagged, at most",
        "model.name": f"for these images, {words}",
        "train.effort": "how long the search for the best network may take: fast, auto or thorough",
        "train.epochs": "auto follows the size of the data",
        "train.view": "auto keeps the whole frame, unless validation favours a central crop",
        "gate.margin": "the loss that the evidence may leave open; auto narrows as the test set grows",
        "operations.clean_after_run": f"keeps the newest {settings.operations.keep} runs and versions",
    }
    facts = {
        "task": surveyed.task.name,
        "images": surveyed.images,
        "classes": dict(surveyed.class_counts),
        "reading": surveyed.reading,
        "warnings": surveyed.warnings,
        "model": network.name,
        "image_size": network.image_size,
        "view": network.view,
        "test_images": test_images,
        "anomaly": anomaly,
        "smallest_margin": supported,
        "margin": supported if settings.gate.margin == "auto" else min(supported, settings.gate.margin),
    }
    return (
        _HEADING + "\n".join(_lines(fields, comments)) + "\n",
        facts,
        f"{surveyed.size_in_words}, for {words}",
    )


def start_unlabelled(invocation: Invocation, pool: str) -> None:
    """Writes the default file for a project whose labels will all come from `everlens label`."""
    from components.sources import page_labels

    folder = os.getcwd()
    root = invocation.settings(needs_source=False).root
    settings = invocation.settings(f"root={root}", f"data.source={storage.join(root, page_labels.FOLDER)}")
    usual = {
        "name": os.path.basename(absolute(pool)) or settings.name,
        "root": None,
        "data": {"source": None},
        "operations": {"clean_after_run": True},
    }
    fields = _merged(usual, settings.model_dump(mode="json", exclude_unset=True))
    fields["root"] = _portable(settings.root, folder)
    fields["data"]["source"] = _portable(settings.data.source, folder)
    comments = {"root": _ROOT_COMMENT, "data.source": "the labels that you give with `everlens label`"}
    text = _HEADING + "\n".join(_lines(fields, comments)) + "\n"
    ownership.write(os.path.abspath(DEFAULT_FILE), readable(text).encode())


def init(
    invocation: Invocation,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="Class folders, a manifest, or another source.")
    ],
    force: Annotated[bool, typer.Option("--force", help="Replace the file, unless it was edited.")] = False,
) -> Reply:
    """Write a short everlens.yaml that suits the data."""
    from pipeline.engines.local.lock import require_writable

    file = invocation.config_file or DEFAULT_FILE
    if os.path.lexists(file) and not force:
        raise InvalidError(f"{file} is there already. Edit it, name another with -c FILE, or add --force.")
    folder = os.path.dirname(os.path.abspath(file))
    overrides = [
        f"root={os.path.join(folder, DEFAULT_ROOT)}",
        *invocation.overrides,
        f"data.source={absolute(source) if source.strip() else source}",
    ]
    settings = load_settings(os.devnull, overrides)
    require_no_data(os.path.abspath(file), "-c", settings)
    ownership.require_replaceable(os.path.abspath(file))
    require_writable(Root(settings.root))
    text, facts, summary = _describe(settings, folder)
    ownership.write(os.path.abspath(file), text.encode())

    options = "" if invocation.config_file is None else f" -c {shlex.quote(file)}"
    lines = [
        f"Wrote {file}: {summary}.",
        *map(printable, [facts["reading"], *facts["warnings"]]),
        *_forecast_lines(facts),
        f"Next: everlens check{options}, then everlens run{options}",
    ]
    return Reply({"config": os.path.abspath(file), **facts}, "\n".join(lines))
