"""Read and change overrides.csv, which people may also edit in a spreadsheet."""

import csv
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from owsmith.io import storage
from owsmith.io.text_files import open_text
from owsmith.pipeline.ingest.parsing import parse_seconds
from owsmith.schemas.errors import UserError
from owsmith.schemas.overrides import Action, Override

OVERRIDES_FILE = "overrides.csv"
_COLUMNS = [field.name for field in fields(Override)]
_IMPORTED = "--overrides"  # the `source` of the rows that came from that option's file
_MAX_MEGABYTES = 100
_FORMULA_START = r"'*[=+@\t\r-]"


def _parse_row(row: dict[str, str]) -> Override:
    cells: dict[str, Any] = {name: re.sub(rf"^'(?={_FORMULA_START})", "", cell) for name, cell in row.items() if cell}
    action = cells.pop("action", "").strip().lower()
    if action not in Action:
        raise ValueError(f"its action is none of {', '.join(Action)}")
    for name in cells.keys() & {"start", "end"}:
        cells[name] = parse_seconds(cells[name].strip())
    return Override(Action(action), **cells)


def _parse_rows(lines: Iterator[str]) -> Iterator[Override]:
    """Yield the decisions in a table's lines. Raise `ValueError` for the first line that cannot be read."""
    header = next((line for line in lines if line.strip()), "action").lstrip("\ufeff")
    delimiter = max(",;\t", key=header.count)
    names = ["_".join(name.lower().split()) for name in next(csv.reader([header], delimiter=delimiter))]
    if "action" not in names or not set(names) <= {"", *_COLUMNS}:
        raise ValueError(f"its first line must name an action column, and no others than {', '.join(_COLUMNS[1:])}")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            if sum(map(bool, cells)) > sum(map(bool, row.values())):
                raise ValueError("it has more cells than there are columns")
            if any(cell.strip(" \x1a") for cell in cells):
                yield _parse_row(row)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"in line {reader.line_num + 1}, {error}") from error


def _read_file(path: str) -> list[Override]:
    if storage.file_info(path)["size"] > _MAX_MEGABYTES * 10**6:
        raise UserError(f"{path} is over {_MAX_MEGABYTES} MB: drop that many lines with --filter instead.")
    try:
        with open_text(path) as file:
            return list(_parse_rows(file))
    except ValueError as error:
        raise UserError(f"{path} cannot be read ({error}): mend it.") from error


def read_overrides(folder: str) -> list[Override]:
    """Return the decisions that a corpus or an audit holds, the oldest first."""
    path = storage.join(folder, OVERRIDES_FILE)
    return _read_file(path) if storage.exists(path) else []


def _to_csv(rows: Iterable[Override]) -> bytes:
    """Return a table that Excel reads as UTF-8, and in which no spreadsheet finds a formula."""
    table = io.StringIO()
    table.write(f"\ufeff{','.join(_COLUMNS)}\r\n")
    csv.writer(table, quoting=csv.QUOTE_STRINGS).writerows(
        [re.sub(rf"^(?={_FORMULA_START})", "'", cell) if isinstance(cell, str) else cell for cell in astuple(row)]
        for row in rows
    )
    return table.getvalue().encode()


def change_overrides(folder: str, change: Callable[[list[Override]], list[Override]]) -> None:
    """Replace a folder's decisions by a function of them. A kill loses none, and nor does another local writer."""
    path, is_local = storage.join(folder, OVERRIDES_FILE), "://" not in folder
    with FileLock(storage.join(folder, f".{OVERRIDES_FILE}.lock")) if is_local else nullcontext():
        old_rows = read_overrides(folder)
        if (rows := change(old_rows)) != old_rows:
            storage.write_bytes(path, _to_csv(rows))
            if is_local:
                storage.fsync(Path(path), Path(folder))


def read_named_overrides(path: storage.StrPath, folder: str) -> list[Override] | None:
    """Return the decisions in the file that `--overrides` names, or None if that is the folder's own."""
    absolute = storage.absolute(path)
    if not storage.is_file(absolute):
        raise UserError(f"{absolute} is not a file: give --overrides a CSV, such as a review's {OVERRIDES_FILE}.")
    is_own = storage.real_path(absolute) == storage.real_path(posixpath.join(folder, OVERRIDES_FILE))
    return None if is_own else [replace(row, source=_IMPORTED) for row in _read_file(absolute)]


def import_overrides(folder: str, imported: list[Override]) -> None:
    """Put what `read_named_overrides` returned among a folder's decisions, in place of any earlier import."""

    def change(rows: list[Override]) -> list[Override]:
        # If the file is as it was, the decisions that were made since still come after it.
        is_unchanged = imported == [row for row in rows if row.source == _IMPORTED]
        return rows if is_unchanged else [*(row for row in rows if row.source != _IMPORTED), *imported]

    change_overrides(folder, change)
