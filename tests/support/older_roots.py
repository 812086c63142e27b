"""Makes a root's newest ledger entry look as an earlier release wrote it."""

import json
import pathlib

from components.artifacts.ledger_entry import journal

_LATER_FIELDS = {"fingerprint", "data_keys", "label_files", "unusable_classes"}


def forget_provenance(project, **changes):
    entries = journal(project.root)
    file = pathlib.Path(entries.location(max(entries.numbers())))
    fields = {
        name: value for name, value in json.loads(file.read_text()).items() if name not in _LATER_FIELDS
    }
    file.write_text(json.dumps(fields | changes))
