"""`data.labels`: manifests that add images to a source, or correct its labels, and leave its files alone."""

import dataclasses
import pathlib
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from components.artifacts.task import NO_TAGS, Task
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage
from components.io.spreadsheets import as_typed
from components.io.storage.backend import File
from components.io.text import TextDecoder, readable
from components.io.wording import counted, listed, printable
from components.sources import cells, formats, manifest, page_labels, placeholders, tag_cells, task_choice
from components.sources.detect import Source
from components.sources.entry import WHOLE_FILE, Entry
from components.sources.formats import label_studio
from components.sources.formats.table import plain
from components.sources.manifest import Manifest, ManifestRow, paths
from components.sources.page_labels import FILED_AS
from components.sources.rulings import Ruling

# As the catalog names an image inside a file of records.
_RECORD = re.compile(r"(.+)#([0-9]{1,15})", re.DOTALL)


def _is_labelling_config(location: str) -> bool:
    """Says whether this is the XML that `suggest` writes beside its tasks. Other XML has labels."""
    return location.lower().endswith(".xml") and b"<annotation" not in storage.read_bytes(location)


def _is_table(path: str) -> bool:
    # Excel keeps a lock file beside an open one.
    if file_kinds.why_ignored(path) or posixpath.basename(path).startswith("~$"):
        return False
    return path.lower().endswith((*formats.EXTENSIONS, *formats.WORKBOOKS))


def locations(given: Sequence[str]) -> Iterator[str]:
    """Yields the label files. A folder stands for the manifests in it, in the order of their names."""
    for location in given:
        if storage.is_folder(location):
            files = (storage.join(location, name) for name in storage.list_names(location) if _is_table(name))
            yield from (file for file in files if not _is_labelling_config(file))
        elif storage.exists(location):
            yield location
        else:
            raise InvalidError(
                f"data.labels: {printable(location)} does not exist. Restore it, or remove it there."
            )


def _lies_in(location: str, folder: str) -> bool:
    return storage.join(location, "").startswith(storage.join(folder, ""))


def _may_hold_labels(location: str, decoder: TextDecoder) -> bool:
    try:
        label_file = manifest.probe(location, decoder)
        return bool(label_file.possible_labels or typed_rows(label_file, decoder))
    except manifest.OwnOutputError:
        return False
    except InvalidError:
        return location.lower().endswith((".csv", ".tsv", *formats.WORKBOOKS))


def refuse_nested_ones(data: DataSettings, root: str) -> None:
    """Raises InvalidError for a label table in a subfolder, which may be new work or an archived sheet."""
    for folder in filter(storage.is_folder, data.labels):
        for file in storage.walk(folder, skip=root):
            if file.problem or not _is_table(file.path):
                continue
            location = storage.join(folder, file.path)
            is_named = location in data.labels or posixpath.dirname(location) in data.labels
            # A source below the folder has label files of its own.
            is_the_sources = _lies_in(location, data.source) and not _lies_in(folder, data.source)
            if is_named or is_the_sources:
                continue
            if _may_hold_labels(location, TextDecoder(data.encoding)):
                raise InvalidError(
                    f"data.labels: {printable(location)} holds labels, and lies in a subfolder. To use it, "
                    f"add {printable(posixpath.dirname(location))} to data.labels. If it is an old sheet, "
                    f"move it out of {printable(folder)}."
                )


def _is_review(label_file: Manifest) -> bool:
    return plain(FILED_AS) in map(plain, label_file.header)


def _changed_tags(rows: list[ManifestRow], before: list[ManifestRow]) -> list[ManifestRow]:
    """Returns the rows of a review whose tags are not those that it doubted, in whatever order or case."""
    filed_as = {row.number: as_typed(row.label).casefold() for row in before}
    changed = []
    for row in rows:
        old = tag_cells.as_given(filed_as[row.number])
        if tag_cells.typed(row.label.casefold(), old, "") != old:
            changed.append(row)
    return changed


def typed_rows(label_file: Manifest, decoder: TextDecoder) -> list[ManifestRow]:
    """Returns the rows, but for those still as Everlens wrote them: empty, or with the doubted label."""
    rows = [row._replace(label=as_typed(row.label)) for row in label_file.rows]
    if label_file.has_tags:
        rows = [row for row in rows if row.label not in ("", placeholders.BLANK)]
    if _is_review(label_file):
        before = manifest.read(label_file.location, decoder, {"label": FILED_AS}).rows
        if label_file.has_tags:
            return _changed_tags(rows, before)
        pairs = zip(rows, before, strict=True)
        changed = {row.path for row, old in pairs if row.label not in ("", as_typed(old.label))}
        # One annotator may keep the label that another changes, and that must show as a contradiction.
        rows = [row for row in rows if row.path in changed]
    return [row for row in rows if row.label]


def _below_document_root(label_file: Manifest, files: list[File], source_folder: str) -> list[File]:
    """Returns the rows' files. Label Studio's root is sought above the source and above the label file."""
    starts = [source_folder, posixpath.dirname(label_file.location)]
    local = [pathlib.PurePosixPath(start) for start in starts if not storage.is_remote(start)]
    roots = dict.fromkeys(str(folder) for start in local for folder in (start, *start.parents))
    rows = [row._replace(path=row.path.lstrip("/")) for row in label_file.rows]
    relative = dataclasses.replace(label_file, rows=rows)
    readings = [files, *(paths.as_written(relative, root) for root in roots)]
    existing = [tuple(file.path for file in reading if not file.problem) for reading in readings]
    most = max(existing, key=len)
    for rival in existing:
        if len(rival) == len(most) and rival != most:
            raise InvalidError(
                f"data.labels: the paths in {printable(label_file.location)} may mean {printable(most[0])} "
                f"or {printable(rival[0])}. Add a column `path` that gives them in full."
            )
    return readings[existing.index(most)]


def _with_uploads(label_file: Manifest, files: list[File], source: Source) -> list[File]:
    """Returns the rows' files. One that was uploaded to Label Studio is sought by its name."""
    uploads = [row for row, file in zip(label_file.rows, files, strict=True) if file.problem]
    uploads = [row for row in uploads if label_studio.is_upload(row.path)]
    if not uploads:
        return files
    beside = posixpath.dirname(label_file.location)
    known = [file._replace(path=storage.locate(source.folder, file.path)) for file in source.files]
    known += paths.in_full(beside, storage.walk(beside))
    images = {file.path: file for file in known if file_kinds.has_image_name(file.path) and not file.problem}
    index = paths.NameIndex(images.values())
    found: dict[str, File] = {}
    upload_of: dict[str, str] = {}
    for row in uploads:
        namesakes = index.named(row.path)
        if not namesakes:
            continue
        if len(namesakes) > 1 or upload_of.setdefault(namesakes[0].path, row.path) != row.path:
            raise InvalidError(
                f"data.labels: row {row.number} of {printable(label_file.location)} is of an upload whose "
                f"name is shared, so it may not be {listed(file.path for file in namesakes)}. Copy Label "
                "Studio's folder media/upload beside that file."
            )
        found[row.path] = namesakes[0]
    # Only the server's own copy is sure to be the same picture.
    guessed = [file.path for path, file in found.items() if not file.path.endswith(posixpath.basename(path))]
    if guessed:
        source.reading.warnings.append(
            f"{printable(label_file.location)} labels {counted(len(guessed), 'upload')} to Label Studio, "
            f"known only by name, such as {printable(guessed[0])}."
        )
    return [found.get(row.path, file) for row, file in zip(label_file.rows, files, strict=True)]


def _refuse_disputed_tags(label_file: Manifest) -> None:
    for row in label_file.rows:
        if placeholders.DISPUTED in tag_cells.typed(row.label, (), ""):
            raise InvalidError(
                f"data.labels: row {row.number} of {printable(label_file.location)} gives "
                f"{printable(row.path)} tags that contradict each other, or another row or annotation. "
                f"Keep one set of tags, or {NO_TAGS} alone, or mark one annotation as ground truth."
            )


def _refuse_unclear_labels(label_file: Manifest) -> None:
    location = printable(label_file.location)
    if label_file.is_label_inferred and "suggested" in map(plain, label_file.header):
        raise InvalidError(
            f"data.labels: {location} has no column called `label`. Put your answers under that name."
        )
    if label_file.has_tags:
        _refuse_disputed_tags(label_file)
        return
    for row in label_file.rows:
        members = cells.members(row.label) or []
        if len(members) > 1:
            raise InvalidError(
                f"data.labels: row {row.number} of {location} has several labels: "
                f"{listed(members)}. Keep one, or mark one as ground truth. {task_choice.WAY_TO_TAGS}"
            )


def _refuse_contradictions(label_file: Manifest, entries: list[Entry]) -> None:
    first: dict[str, Entry] = {}
    for entry in entries:
        other = first.setdefault(entry.file.path, entry)
        if other.label.casefold() == entry.label.casefold():
            continue
        is_flat = label_studio.is_flat_export(label_file.header)
        hint = " Only Label Studio's full JSON says which one is ground truth." if is_flat else ""
        raise InvalidError(
            f"data.labels: rows {other.row} and {entry.row} of {printable(label_file.location)} "
            f"give one image the labels {other.label!r} and {entry.label!r}. Keep one.{hint}"
        )


def _as_record(entry: Entry) -> Entry:
    """Returns the entry of the record that a missing path such as `all.tfrecord#4` names."""
    record = _RECORD.fullmatch(entry.file.path) if entry.file.problem else None
    return Entry(File(record[1]), entry.label, record=int(record[2]), row=entry.row) if record else entry


def _entries(label_file: Manifest, source: Source) -> list[Entry]:
    typed = dataclasses.replace(label_file, rows=typed_rows(label_file, source.decoder))
    _refuse_unclear_labels(typed)
    files = paths.as_written(typed, posixpath.dirname(typed.location))
    if typed.is_from_document_root and paths.mostly_missing(files):
        files = _below_document_root(typed, files, source.folder)
    files = _with_uploads(typed, files, source)
    entries = list(map(paths.entry_of, typed.rows, files))
    _refuse_contradictions(typed, entries)
    return list(map(_as_record, entries))


def _without_advice_on_keys(problem: str) -> str:
    """Returns the problem with advice that helps here, where `data.columns` chooses nothing."""
    before, key, _ = problem.partition("data.columns")
    if not key:
        return problem
    cause, _, _ = before.rpartition(". ")
    return f"{cause}. Save it as a table with only the columns `path` and `label`."


def _read(location: str, data: DataSettings, decoder: TextDecoder) -> Manifest:
    """Returns the file's table. One that may be a model's guesses needs its owner's word."""
    # These keys are about the source's own labels.
    without_keys = data.model_copy(update={"columns": {}, "label_pattern": None})
    # The source alone decides the task.
    without_keys = without_keys.with_task(Task.of(data).name)
    try:
        label_file = manifest.probe(location, decoder, data=without_keys)
    except InvalidError as error:
        raise InvalidError(_without_advice_on_keys(str(error))) from None
    if label_file.problem:
        raise InvalidError(_without_advice_on_keys(label_file.problem))
    # A folder is named once for all files to come, so it vouches for none.
    is_vouched_for = location in data.labels and (
        _lies_in(location, data.source) or data.columns.get("label")
    )
    if label_file.resemblance and not is_vouched_for:
        way_to_use = "name the file itself in data.labels and set data.columns.label to their column"
        raise InvalidError(manifest.whose_labels(label_file, way_to_use))
    return label_file


def _all_locations(data: DataSettings, root: str) -> list[str]:
    """Returns the files of `data.labels`, and then the tables of `everlens label`."""
    from_page = page_labels.tables_in(data.source)
    if not data.is_for_another_source:
        from_page += page_labels.tables_in(page_labels.folder_in(root))
    # The source may be that very folder, by another path.
    by_name = {posixpath.basename(location): location for location in from_page}
    given = [file for file in locations(data.labels) if not _is_among_tables(file, by_name)]
    return [*given, *(by_name[name] for name in sorted(by_name))]


def _is_among_tables(location: str, names: Collection[str]) -> bool:
    return page_labels.is_table(location) and posixpath.basename(location) in names


def _doubted_labels(label_file: Manifest, decoder: TextDecoder) -> dict[int, str]:
    """Returns by its number the label that each row of a review was shown. Other files have none."""
    if not _is_review(label_file):
        return {}
    rows = manifest.read(label_file.location, decoder, {"label": FILED_AS}).rows
    return {row.number: as_typed(row.label) for row in rows}


def entries(data: DataSettings, root: str, source: Source) -> list[Entry]:
    """Returns the rows in order, so that a later one can overrule. Corrections from a review come last."""
    reading = source.reading
    in_order = []
    newest: dict[str, Ruling] = {}
    overruled = []
    label_files = []
    for location in _all_locations(data, root):
        # `data.encoding` is about the owner's files.
        decoder = TextDecoder() if page_labels.is_table(location) else source.decoder
        label_files.append((_read(location, data, decoder), decoder))
    for label_file, decoder in sorted(label_files, key=lambda pair: _is_review(pair[0])):
        reading.warnings += label_file.table.notes
        if tag_columns := label_file.tag_columns:
            reading.tag_columns[readable(label_file.location)] = tag_columns
        doubted = _doubted_labels(label_file, decoder)
        is_from_page = page_labels.is_table(label_file.location)
        for entry in _entries(label_file, source):
            path = entry.file.path
            ruling = Ruling(entry.label, doubted.get(entry.row), is_from_page)
            earlier = newest.get(path, ruling)
            if entry.record == WHOLE_FILE and ruling.is_answered_by(earlier):
                continue
            if entry.record == WHOLE_FILE and ruling.disputes(earlier):
                overruled.append(f"{printable(label_file.location)} makes {printable(path)} {entry.label!r}")
            newest[path] = ruling
            in_order.append(entry._replace(label_file=readable(label_file.location)))
    if overruled:
        reading.warnings.append(
            f"Files in data.labels disagree on {counted(len(overruled), 'image')}. For one, {overruled[-1]}."
        )
    return in_order
