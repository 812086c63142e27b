"""The name and the format of every file that a release of Everlens has written in a root and may delete.

A file that is missing here is never deleted. So a new cache or artifact needs a line here.
"""

import json
import os
import re
from collections.abc import Callable
from typing import IO

from components.io import record_files, storage

RECEIPT = ".everlens-receipt"
MODEL_RECORD = "assets.extra/version.json"

_RUN = r"[A-Za-z0-9][\w.-]*"
# As `store.new_name` gives them.
NEW_NAME = r"\d{10}-[0-9a-f]{12}"
_DIGEST = r"[0-9a-f]{16}"
# A run's key, and the version that was served.
_TRAINING = r"[0-9a-f]{32}-\d+"
_SPLIT = r"(train|validation|eval|test|spare)"
_SHARD = rf"{NEW_NAME}-{_SPLIT}\.tfrecord"
_LEDGER = rf"\d{{8}}-{NEW_NAME}-((ledger|related|miniatures)\.parquet|schema\.pb|statistics\.pb)"
_SAVED_MODEL = r"(saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data(-\d{5}-of-\d{5})?))"
_EXTRAS = r"(model\.json|version\.json|calibration\.npz|head\.npz|tf_serving_warmup_requests)"
_MODEL = rf"({_SAVED_MODEL}|assets\.extra/{_EXTRAS})"

_STORE = (
    rf"shards/{_SHARD}",
    rf"activations/{_SHARD}\.{_DIGEST}",
    rf"packs/{NEW_NAME}\.tfrecord",
    rf"(decoded|miniatures|proposals)/{NEW_NAME}\.parquet",
    rf"proposals/{NEW_NAME}-miniatures\.parquet",
    rf"listings/{NEW_NAME}\.(json|parquet)",
    r"retries/[0-9a-f]{32}",
    rf"embeddings/[^/]+/(mean|peak|(pool|scores)-{_DIGEST})/{NEW_NAME}\.npz",
    r"embeddings/[^/]+/pool-patches/\d+\.npz",
    rf"ledger-copy/({_LEDGER}|entry\.json)",
    rf"tasks/({NEW_NAME}\.arrow|{_SHARD}\.parquet)",
    rf"tasks/{NEW_NAME}/(batches\.arrow|order\.json|(pairs|wanted|(scores/)?\d+)\.npz|candidate/{_MODEL})",
    r"(facts|places)\.parquet",
    r"(in-use|latest)\.json",
    r"(predictions|ties|student)\.npz",
    r"neighbours/(edges|edge-cells|sketch-cells)/[0-9a-f]{32}\.npz",
    r"labelling-key\.txt",
    # Only earlier releases wrote these. They are never read, and are still Everlens's to remove.
    r"view-trial\.json|bits\.txt",
)
_TRAINING_JOB = (
    r"(job|deeper-job|training|model)\.json",
    r"(weights|held-out|start|head-start|examples|test-ids|slices)\.npz",
    r"start\.safetensors",
    r"(error|heartbeat|vertex-job)\.txt",
    r"everlens-cache-\w{8}/cache-\w{8}/host-\d+(_\d+)?\.(index|lockfile|data-\d{5}-of-\d{5})(\.tempstate\d+)?",
    rf"everlens-cache-\w{{8}}/{_SHARD}\.{_DIGEST}",
)
_RUN_FOLDER = (
    r"(plan|result|evaluation)\.json",
    r"config\.yaml|run\.log|report\.html|\.reserve",
    r"tensorboard/events\.out\.tfevents\.\d+\.[^/]+\.\d+(\.v2)?",
    rf"candidate/{_MODEL}",
)
_STATISTICS = r"(FeatureStats|SchemaDiff)\.pb|stats_tfrecord"
_ARTIFACTS = (
    r"(plan|dataset|proposal|training|evaluation|eval_config|result)\.json",
    r"catalog\.parquet|per_image\.npz|schema\.pbtxt|(NOT_)?BLESSED",
    r"(metrics-00000-of-00001|validations)\.tfrecord",
    rf"(Split-{_SPLIT}/)?({_STATISTICS}|summaries-\d{{5}}\.tfrecord)",
    rf"Format-Serving/{_MODEL}",
    rf"transform_fn/({_SAVED_MODEL}|assets/class_ids)",
    r"(transformed_)?metadata/(schema\.pbtxt|asset_map)",
    # What Beam and TensorFlow Transform leave when they are killed.
    r"(.+/)?beam-temp-[^/]+-[0-9a-f]{32}/[^/]+",
    r"(.+/)?tftransform_tmp/[0-9a-f]{32}/.+",
)
_NODE = r"(Plan|ExampleGen|StatisticsGen|SchemaGen|DataCheck|Transform|Trainer|Evaluator|Pusher)"
# TFX's own runner gives each output a numbered folder, and a cluster's task a folder for each try.
_OUTPUT = r"(\w+/\d+|try-\d+/(\w+|\.temp)|\.system/executor_execution/\d+/\.temp)"


def _any_of(patterns: tuple[str, ...]) -> str:
    return f"({'|'.join(patterns)})"


_PATHS = (
    rf"store/{_any_of(_STORE)}",
    # A training job may be given any folder for these two.
    rf"activations/[^/]+\.{_DIGEST}",
    rf"checkpoints/({_RUN}/)?step-\d{{9}}\.npz",
    rf"work/{_TRAINING}/checkpoints/({_RUN}/)?step-\d{{9}}\.npz",
    rf"work/{_TRAINING}/{_RUN}/{_any_of(_TRAINING_JOB)}",
    rf"work/presence/{_RUN}\.json",
    rf"runs/{_RUN}/{_any_of(_RUN_FOLDER)}",
    rf"tfx/{_RUN}/{_NODE}/(try-\d+/started|{_OUTPUT}/{_any_of(_ARTIFACTS)})",
    # Vertex AI chooses these folders: the project's, the job's, the task's and the output's.
    rf"tfx/vertex/([\w.-]+/){{2,3}}(executor_output\.json|\w+/{_any_of(_ARTIFACTS)})",
    rf"(runs|tfx)/{_RUN}/{re.escape(RECEIPT)}",
    rf"serving/(\d+|\.incoming-\d+-[0-9a-f]{{8}})/{_MODEL}",
    rf"state/ledger/{_LEDGER}",
    rf"state/(suggested|sampled|traffic)/{NEW_NAME}\.json",
)
_OWN_PATH = re.compile(rf"/{_any_of(_PATHS)}\Z")
_PUBLISHED = re.compile(rf"/(serving/[^/]+|runs/[^/]+/candidate)/{_MODEL}\Z")
_PAGE_MARKS = (
    b'name="generator" content="Everlens"',
    # The first release's pages name no generator.
    b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">\n<title>""",
)
_DRAFT = re.compile(r"/\.draft-[0-9a-f]{32}\Z")


def has_own_name(file: str, below: str | None = None) -> bool:
    """Returns whether Everlens gives its files this path. In a copy of a root `below` a folder, none has."""
    match = _OWN_PATH.search(file)
    return match is not None and (below is None or match.start() < len(below))


def is_in_published_model(file: str) -> bool:
    """Returns whether it lies in a version or a refused candidate, which every release gave a record."""
    return _PUBLISHED.search(file) is not None


def is_draft(file: str) -> bool:
    """Returns whether a write that was killed left it."""
    return _DRAFT.search(file) is not None


def _starts_and_ends(file: IO[bytes], start: bytes, end: bytes, end_length: int) -> bool:
    if file.read(len(start)) != start or file.seek(0, os.SEEK_END) < end_length:
        return False
    file.seek(-end_length, os.SEEK_END)
    return file.read(len(end)) == end


def _is_document(file: IO[bytes]) -> bool:
    start = b'{\n "format": '
    if file.read(len(start)) != start:
        return False
    content = start + file.read()
    try:
        return json.dumps(json.loads(content), indent=1).encode() == content
    except ValueError:
        return False


def _is_page(file: IO[bytes]) -> bool:
    page = file.read()
    return any(mark in page[:1024] for mark in _PAGE_MARKS) and page.rstrip().endswith(b"</html>")


def _is_text_like(pattern: bytes) -> Callable[[IO[bytes]], bool]:
    return lambda file: re.fullmatch(pattern, file.read(1024)) is not None


# The first pattern that fits a file's path says how its content must look.
_FORMATS: dict[str, Callable[[IO[bytes]], bool]] = {
    r"/(eval_config|executor_output)\.json": lambda file: file.read(1) == b"{",
    r"\.json": _is_document,
    r"\.parquet": lambda file: _starts_and_ends(file, b"PAR1", b"PAR1", 4),
    r"\.arrow": lambda file: _starts_and_ends(file, b"ARROW1", b"ARROW1", 6),
    # A zip file ends with a record of 22 bytes.
    r"\.npz": lambda file: _starts_and_ends(file, b"PK", b"PK\x05\x06", 22),
    rf"\.tfrecord|\.{_DIGEST}": record_files.starts_with_record,
    r"/retries/\w+": _is_text_like(rb"\++"),
    r"/bits\.txt": _is_text_like(rb"\d\d?"),
    r"/labelling-key\.txt": _is_text_like(rb"trained-\S+|\S+-[0-9a-f]{16}"),
    r"/config\.yaml": lambda file: file.read(6) == b"name: ",
    r"\.html": _is_page,
}


def has_own_format(file: str) -> bool:
    """Returns whether the content is of the kind written under this name, or empty from a crash."""
    for suffix, fits in _FORMATS.items():
        if re.search(rf"({suffix})\Z", file):
            with storage.open_binary(file) as content:
                if not content.read(1):
                    return True
                content.seek(0)
                return fits(content)
    return True
