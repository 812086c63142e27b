"""Finds the files under `store/` that the latest data does not need. Each cache says what it has in use."""

from collections.abc import Callable, Collection

from components.artifacts import ledger_copy, store
from components.artifacts.model_card import ModelCard
from components.io import ownership, storage
from components.io.root import Root
from components.registry import serving
from components.registry.versions import damage
from components.sources.survey import LATEST_FILE, RETRIES, latest_survey


def _survey_in_use(root: Root) -> list[str]:
    files = [root.store(LATEST_FILE)]
    survey = latest_survey(root)
    if survey:
        files += [survey.listing, survey.table, root.store(RETRIES, survey.fingerprint)]
    return files


def _embeddings_in_use(root: Root, *, of_any_network: bool) -> list[str]:
    # It loads NumPy and Arrow, which a run with nothing to do need not wait for.
    from components.artifacts import embeddings

    _, served = serving.current(root)
    card = None
    if served and not damage(served.model_dir):
        card = ModelCard.of(served.model_dir)
    files: set[str] = set()
    for folder in embeddings.folders_in_use(root, None if of_any_network else card):
        files.update(storage.join(folder, name) for name in storage.list_files(folder))
    # Only the served backbone's files grow with each run, and to look into a file costs a download.
    if card and card.is_frozen:
        files.difference_update(embeddings.dead_files(root, card.embeddings))
    return list(files)


# Each returns files, or whole folders. A new cache adds its function here, and its names to `own_names`.
_IN_USE: tuple[Callable[[Root], list[str]], ...] = (
    store.fixed_files,
    store.records_in_use,
    store.miniatures_in_use,
    store.neighbours_in_use,
    _survey_in_use,
    ledger_copy.files_in_use,
)


def _is_among(file: str, locations: set[str]) -> bool:
    """Returns whether the file, or a folder above it, is one of the locations."""
    while file and file not in locations:
        file = file.rpartition("/")[0]
    return bool(file)


def unused_in_store(root: Root, spare: Collection[str] = (), *, keeps_any_network: bool = False) -> list[str]:
    """Returns Everlens's own files under `store/` that no cache has in use, less `spare`.

    With `keeps_any_network`, the embeddings of networks that are not served count as in use too.
    """
    wanted = set(spare)
    embeddings_folder = root.store(store.EMBEDDINGS)
    if embeddings_folder not in wanted and storage.is_folder(embeddings_folder):
        wanted.update(_embeddings_in_use(root, of_any_network=keeps_any_network))
    for in_use in _IN_USE:
        wanted.update(in_use(root))
    files = map(root.store, storage.list_files(root.store()))
    unused = [file for file in files if not _is_among(file, wanted)]
    return ownership.own_among(unused, root.store())
