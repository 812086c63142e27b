"""The one rule for deleting and replacing: Everlens wrote the file, and nobody has changed it.

A receipt shows both, since it holds the SHA-256 of what was written. An output has a hidden one beside it,
a local run has one in each of its folders, and a model's is its version record. In a root, a file that no
receipt covers must have both a name and a format from `own_names`.
"""

import contextlib
import hashlib
import itertools
import json
import os
import posixpath
from collections.abc import Collection, Sequence

from components.errors import InvalidError
from components.io import own_names, record_files, storage
from components.io.own_names import MODEL_RECORD, RECEIPT
from components.io.wording import printable

# A file's location, with the digests that it may have.
Digests = dict[str, list[str]]

# Several are kept, so that neither a kill between receipt and file nor two writers at once disown an output.
_DIGESTS_KEPT = 4
_LONGEST_NAME = 200
_GRAPH = "saved_model.pb"
_WARM_UP = "assets.extra/tf_serving_warmup_requests"


def _receipt_beside(location: str) -> str:
    folder, name = posixpath.split(location)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return posixpath.join(folder, f".{name}{RECEIPT}")


def _read_receipt(receipt: str, folder: str) -> Digests | None:
    """Returns what a receipt or a version record says about files below `folder`. None if it is neither."""
    try:
        fields = json.loads(storage.read_bytes(receipt))
        if receipt.endswith(MODEL_RECORD):
            digests = {name: [file["sha256"]] for name, file in fields["files"].items()}
        else:
            digests = {name: list(known) for name, known in fields["written_by_everlens"].items()}
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return {posixpath.join(folder, name): known for name, known in digests.items()}


def _write_receipt(receipt: str, digests: Digests) -> None:
    storage.write_bytes(receipt, json.dumps({"format": 1, "written_by_everlens": digests}).encode())


def _digests_beside(location: str) -> list[str]:
    receipt = _read_receipt(_receipt_beside(location), posixpath.dirname(location))
    return (receipt or {}).get(location, [])


def _is_there(location: str) -> bool:
    return storage.exists(location) or os.path.islink(location)


def _is_plain_file(location: str) -> bool:
    return storage.is_remote(location) or (os.path.isfile(location) and not os.path.islink(location))


def _obstacle(location: str, is_root_page: bool) -> str | None:
    """Returns why the location may not be written, if there is a reason."""
    receipt = _receipt_beside(location)
    if _is_there(receipt) and not (_is_plain_file(receipt) and _digests_beside(location)):
        return f"{printable(receipt)}, which Everlens did not write"
    if not _is_there(location):
        return None
    if storage.is_folder(location) or not _is_plain_file(location):
        return f"{printable(location)}, which is not a regular file"
    # Nothing is lost with it, and scripts reserve a name that way, as `mktemp` does.
    if storage.total_size(location) == 0:
        return None
    digests = _digests_beside(location)
    if digests:
        is_untouched = storage.sha256(location) in digests
        return None if is_untouched else f"{printable(location)}, which has changed since Everlens wrote it"
    # The first two releases wrote no receipts.
    if is_root_page and own_names.has_own_format(location):
        return None
    return f"{printable(location)}, which Everlens has no record of writing"


def require_replaceable(location: str, *, option: str = "", is_root_page: bool = False) -> None:
    """Raises InvalidError unless the location is free or empty, or holds an output that nobody changed.

    `option` is the flag that named it. `is_root_page` says that Everlens chose the name, inside a root.
    """
    obstacle = _obstacle(location, is_root_page)
    if obstacle and option:
        raise InvalidError(
            f"{option}: this would overwrite {obstacle}. Move that away, or name another place."
        )
    if obstacle:
        raise InvalidError(f"This would overwrite {obstacle}. Move that away, and try again.")


def _add_digest(location: str, digest: str) -> None:
    digests = list(dict.fromkeys([digest, *_digests_beside(location)]))
    _write_receipt(_receipt_beside(location), {posixpath.basename(location): digests[:_DIGESTS_KEPT]})


def write(location: str, content: bytes, *, is_root_page: bool = False) -> None:
    """Writes an output with its receipt. It checks first, since the file may have changed during the work."""
    require_replaceable(location, is_root_page=is_root_page)
    _add_digest(location, hashlib.sha256(content).hexdigest())
    storage.write_bytes(location, content)


def copy_file(source: str, location: str) -> None:
    """Writes an output as `write` does, without holding it in memory."""
    require_replaceable(location)
    _add_digest(location, storage.sha256(source))
    storage.copy_file(source, location)


def remove_output(location: str) -> None:
    """Removes what `write` wrote, with its receipt. Raises InvalidError if it has changed since."""
    require_replaceable(location)
    storage.remove_file(location)
    storage.remove_file(_receipt_beside(location))


def record_file(location: str) -> None:
    """Gives a receipt to a file that Everlens has just written."""
    _add_digest(location, storage.sha256(location))


def record_folder(folder: str) -> None:
    """Gives a receipt to the folder of a run that has just ended. A candidate has its own."""
    names = [file.removeprefix(f"{folder}/") for file in own_files(folder)]
    digests = {
        name: [storage.sha256(storage.join(folder, name))]
        for name in names
        if not name.startswith("candidate/")
    }
    if digests:
        _write_receipt(storage.join(folder, RECEIPT), digests)


class _Receipts:
    """What the receipts among a folder's files say about the others."""

    def __init__(self, folder: str, files: Collection[str]) -> None:
        self._folder = folder
        self.digests: Digests = {}
        # Each receipt's location, with the files that it names.
        self.named: dict[str, Collection[str]] = {}
        self._covered: list[str] = []
        own = [file for file in files if own_names.has_own_name(file, folder) and _is_plain_file(file)]
        for receipt in own:
            for name in (RECEIPT, MODEL_RECORD):
                if receipt.endswith(f"/{name}"):
                    self._add_folder(receipt, receipt.removesuffix(name))
        present = set(files)
        for file in own:
            digests = _digests_beside(file) if _receipt_beside(file) in present else []
            if digests:
                self.digests[file] = digests
                self.named[_receipt_beside(file)] = [file]

    def _add_folder(self, receipt: str, folder: str) -> None:
        self._covered.append(folder)
        digests = _read_receipt(receipt, folder)
        if digests is None or not own_names.has_own_format(receipt):
            return
        self.digests |= digests
        self.named[receipt] = digests.keys()
        # The first two releases left the warm-up requests out of a version's record.
        warm_up = folder + _WARM_UP
        if receipt.endswith(MODEL_RECORD) and warm_up not in digests and _has_first_warm_up(folder):
            self.digests[warm_up] = [storage.sha256(warm_up)]

    def vouch_for(self, file: str) -> bool:
        """Returns whether the file is as Everlens wrote it. Receipts themselves are judged apart."""
        if file in self.named or not _is_plain_file(file):
            return False
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if file in self.digests:
                return storage.sha256(file) in self.digests[file]
            if own_names.is_draft(file):
                return True
            if file.startswith(tuple(self._covered)) or own_names.is_in_published_model(file):
                return False
            return own_names.has_own_name(file, self._folder) and own_names.has_own_format(file)
        return False


def _has_first_warm_up(model_dir: str) -> bool:
    """Returns whether its warm-up requests are the published ones, which were written before the graph."""
    warm_up = model_dir + _WARM_UP
    graph = model_dir + _GRAPH
    if not storage.exists(warm_up):
        return False
    if os.path.exists(graph):
        return os.path.getmtime(warm_up) <= os.path.getmtime(graph)
    if not storage.is_remote(warm_up):
        return False
    with storage.open_binary(warm_up) as file:
        return record_files.starts_with_record(file)


def own_files(location: str) -> list[str]:
    """Returns the files at or below a location in a root that Everlens wrote and nobody has changed."""
    if os.path.islink(location):
        return []
    files = [storage.join(location, name) for name in storage.list_files(location)]
    return own_among(files or [location], location)


def own_among(files: Sequence[str], location: str) -> list[str]:
    """Returns those of these files at a location that Everlens wrote and nobody has changed."""
    receipts = _Receipts(location, files)
    verdicts = storage.for_each(receipts.vouch_for, files)
    own = [file for file, is_own in zip(files, verdicts, strict=True) if is_own]
    # Without its receipt, a changed file would next be judged by its name alone.
    others = set(files) - set(own) - receipts.named.keys()
    in_doubt = [file for file in others if file in receipts.digests or own_names.has_own_name(file, location)]
    if in_doubt:
        return own
    return [*own, *receipts.named]


def require_own(folder: str, files: Sequence[str]) -> None:
    """Raises InvalidError if one of these files in a root's folder is not as Everlens wrote it."""
    receipts = _Receipts(folder, [storage.join(folder, name) for name in storage.list_files(folder)])
    for file in filter(_is_there, files):
        if not receipts.vouch_for(file):
            raise InvalidError(
                f"This would overwrite {printable(file)}, which has changed since Everlens wrote it. "
                "Move that away, and try again."
            )


def _turn_to_go(file: str) -> int:
    """Returns a file's place in the order of removal: the graph first, and what vouches for others last."""
    if file.endswith(f"/{_GRAPH}"):
        return 0
    if file.endswith(("/plan.json", "/result.json")):
        return 2
    if file.endswith((RECEIPT, MODEL_RECORD)):
        return 3
    return 1


def remove_files(files: Collection[str]) -> None:
    """Removes what `own_files` gave. After a kill, the rest is no model, and is still known to be ours."""
    for _, group in itertools.groupby(sorted(files, key=_turn_to_go), _turn_to_go):
        storage.for_each(storage.remove_file, list(group))


def remove(location: str) -> None:
    """Removes the own files at or below a location in a root, and the folders that are then empty."""
    remove_files(own_files(location))
    storage.remove_empty_folders(location)
