"""Read manifests with a row per utterance: NeMo's JSONL, and TSV or CSV such as Common Voice's and CoVoST's."""

import csv
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple, Self

from owsmith.io.text_files import open_text
from owsmith.pipeline.ingest.formats.columns import COLUMN_NAMES, column_name, field_text, row_span, with_named_columns
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.join import parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.metadata_fields import has_license_or_split_column
from owsmith.pipeline.ingest.parsing import file_stem, parse_row, read_json_entries, read_text_lines
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation

_MAX_HEADER_SEARCH_LINES = 10  # titles and notes may come before the header
_MAX_CONTINUATION_LINES = 3  # further lines over which a quoted cell may run
_LANGUAGE_PAIR = re.compile(r"\.([a-z]{2,3}(?:-\w+)?)_([a-z]{2,3}(?:-[A-Z]+)?)\.")  # covost_v2.en_de.train.tsv
_SPONTANEOUS_SPEECH_TABLE = re.compile(r"ss-corpus-([\w-]+)\.")  # Common Voice's, with its locale
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def _clip_folder(row: Row, listed_path: str) -> str:
    """Return the folder beside the table in which Common Voice keeps a row's clip, if the row is one of its."""
    return "clips" if "sentence" in row else "audios" if listed_path.startswith("spontaneous-speech-") else ""


def _make_utterance(manifest: ManifestFile, row: Row) -> Utterance:
    """Locate a row's audio, choose its id, and convert the row to an utterance."""
    row = with_named_columns(row, manifest.columns)
    listed_path = field_text(row, "audio")
    if not listed_path:
        raise ValueError("it names no audio")
    if "shard_id" in row:  # NeMo's tarred form, in which further segments of a file get a suffix
        archive = manifest.resolve_path(f"audio_{int(row['shard_id'])}.tar")
        audio = AudioLocation(archive, "tar", re.sub(r"-sub\d+$", "", file_stem(listed_path)))
        return row_to_utterance(manifest, row, audio, audio.member, row_span(row))
    if "client_id" in row and not posixpath.splitext(listed_path)[1]:  # Common Voice's first releases omit the suffix
        listed_path += ".mp3"
    clip_folder = _clip_folder(row, listed_path)
    audio = manifest.locate_audio(listed_path, clip_folder)
    stem = file_stem(audio.path)
    is_stem_unique = parent_from_id(stem) or clip_folder
    recording_id = stem if is_stem_unique else posixpath.splitext(manifest.relative_name(audio.path))[0]
    return row_to_utterance(manifest, row, audio, recording_id, row_span(row))


def names_audio_and_text(head: str, columns: Mapping[str, str]) -> bool:
    """Return whether the start of a JSON file has a row with the path of a media file, and with text."""
    try:
        first_row, _ = json.JSONDecoder().raw_decode(head.lstrip("[ \t\r\n"))
        row = with_named_columns(parse_row(first_row), columns)
    except ValueError, RecursionError:
        return False
    return is_media_name(field_text(row, "audio")) and not row.keys().isdisjoint(COLUMN_NAMES["text"])


def read_nemo(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of a NeMo manifest, or of any JSONL or JSON array whose rows name an audio file."""
    return manifest.parse_entries(
        read_json_entries(manifest.path), lambda entry: [_make_utterance(manifest, parse_row(entry))]
    )


def unquote(cell: str) -> str:
    """Strip the quotation marks that enclose a whole cell.

    Common Voice quotes nothing and a spreadsheet quotes some cells. Stripping always makes the two read the same.
    """
    cell = cell.strip()
    while match := _QUOTED.fullmatch(cell):
        cell = match[1].replace('""', '"').strip()
    return cell


def _is_header(names: list[str], columns: Mapping[str, str]) -> bool:
    known = with_named_columns(dict.fromkeys(names), columns).keys()
    has_text = not known.isdisjoint(COLUMN_NAMES["text"])
    return not known.isdisjoint(COLUMN_NAMES["audio"]) and (has_text or has_license_or_split_column(list(known)))


def find_header(lines: list[str], columns: Mapping[str, str]) -> tuple[int, str, list[str]] | None:
    """Find the row that names an audio column and a text, licence or split column.

    Returns its index in `lines`, the separator and the normalised column names, or None if there is no such row.
    """
    for index, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES]):
        for separator in "\t,;|":
            names = [column_name(unquote(cell.strip("\ufeff"))) for cell in line.split(separator)]
            if _is_header(names, columns):
                return index, separator, names
    return None


def _read_unquoted_rows(
    path: str, separator: str, header_line: int, num_columns: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows of a table in which cells are not normally quoted.

    A sentence may open a quotation and never close it, so CSV quoting applies only to a row that would otherwise have
    the wrong number of cells.
    """
    lines = ((number, line) for number, line in read_text_lines(path) if number > header_line)
    for number, line in lines:
        cells = line.split(separator)
        has_open_quote = len(cells) < num_columns and cells[-1].startswith('"') and cells[-1].count('"') % 2 == 1
        if has_open_quote or (len(cells) > num_columns and f'{separator}"' in line):
            continuation = (f" {text}" for _, text in islice(lines, _MAX_CONTINUATION_LINES if has_open_quote else 0))
            cells = next(csv.reader(chain([line], continuation), delimiter=separator))
        yield number, cells


class TableLayout(NamedTuple):
    """Where a table's header is, and how its cells are separated."""

    header_line: int  # counted from 1
    separator: str
    headings: list[str]  # normalised

    @classmethod
    def of(cls, manifest: ManifestFile) -> Self:
        """Return a table's layout. Raise `ValueError` if it has no header."""
        first_lines = list(islice(read_text_lines(manifest.path), _MAX_HEADER_SEARCH_LINES))
        header = find_header([line for _, line in first_lines], manifest.columns)
        if not header:
            raise ValueError("no row names an audio column and a text column")
        return cls(first_lines[header[0]][0], *header[1:])

    def rows(self, path: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the number of the first line, and the cells, of each row below the header."""
        if self.separator in "\t|":
            yield from _read_unquoted_rows(path, self.separator, self.header_line, len(self.headings))
            return
        with open_text(path) as file:
            reader = csv.reader(islice(file, self.header_line, None), delimiter=self.separator, skipinitialspace=True)
            lines_read = 0
            for cells in reader:
                yield self.header_line + lines_read + 1, cells
                lines_read = reader.line_num


def read_table(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of a table with a header, separated by tabs, commas, semicolons or `|`."""
    layout = TableLayout.of(manifest)
    headings = layout.headings
    # `License` and `license` have become the same heading. Underscores keep them apart, so that neither value is lost.
    names = [name + "_" * headings[column + 1 :].count(name) for column, name in enumerate(headings)]
    pair = _LANGUAGE_PAIR.search(posixpath.basename(manifest.path))
    languages = {"source_lang": pair[1], "target_lang": pair[2]} if pair else {}
    locale = _SPONTANEOUS_SPEECH_TABLE.match(posixpath.basename(manifest.path))

    def parse(cells: list[str]) -> Iterator[Utterance]:
        cells = [unquote(cell) for cell in cells]
        if any(cells[len(names) :]):
            raise ValueError(f"it has {len(cells)} cells under {len(names)} headings")
        row = dict(zip(names, cells, strict=False))
        if locale:  # its `language` is a name
            row["source_lang"] = locale[1]
        if any(cells) and not _is_header(list(map(column_name, cells)), manifest.columns):  # pasted tables repeat it
            yield _make_utterance(manifest, languages | row if row.get("translation") else row)

    return manifest.parse_entries(layout.rows(manifest.path), parse)
