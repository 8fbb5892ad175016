"""Read Parquet files with an audio column, as Hugging Face `datasets` and owsmith write them. No audio is loaded."""

import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.pipeline.ingest.formats.columns import field_text, first_text, row_span, with_named_columns
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.parsing import file_stem
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation

# An audio column that is no larger than this, for each row and a few more for its headers, holds only paths.
_MAX_EMPTY_CELL_BYTES = 40
_HEADER_ALLOWANCE_ROWS = 10
_BATCH_ROWS = 1024
_OWSMITH_COLUMNS = {"recording_id", "start", "segments", "task"}

# An utterance's id, the location of its audio if that is embedded, and its row.
_Entry = tuple[str, AudioLocation | None, Row]


def find_audio_column(schema: pa.Schema) -> str | None:
    """Return the name of the audio column, preferring `audio`, or None if there is none.

    Images are stored in the same struct, so the column's name or Hugging Face's feature metadata must say audio.
    """
    features = (schema.metadata or {}).get(b"huggingface", b"").decode(errors="replace")
    for column in sorted(schema, key=lambda column: column.name != "audio"):
        is_audio_feature = re.search(rf'"{re.escape(column.name)}": {{[^{{}}]*"Audio"', features)
        is_audio = "audio" in column.name.lower() or is_audio_feature
        if is_audio and pa.types.is_struct(column.type) and {"bytes", "path"} <= {field.name for field in column.type}:
            return column.name
    return None


def _has_embedded_audio(row_group: pq.RowGroupMetaData, column: str) -> bool:
    """Return whether a row group's audio column holds bytes and not just paths, judging by its size."""
    chunks = (row_group.column(number) for number in range(row_group.num_columns))
    size = next(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema == f"{column}.bytes")
    return size > _MAX_EMPTY_CELL_BYTES * (row_group.num_rows + _HEADER_ALLOWANCE_ROWS)


def _is_cheap_to_read(column_type: pa.DataType) -> bool:
    """Return False for bytes and numeric arrays, such as features, which can be as large as the audio itself."""
    return not re.search(r"binary|list<\w+: (list|float|double|u?int)", str(column_type))


def _read_entries(manifest: ManifestFile, table: pq.ParquetFile, audio_column: str) -> Iterator[tuple[str, _Entry]]:
    """Yield each row without its large columns, keyed by its utterance id."""
    columns = [column.name for column in table.schema_arrow if _is_cheap_to_read(column.type)]
    columns.append(f"{audio_column}.path")
    for group in range(table.num_row_groups):
        is_embedded = _has_embedded_audio(table.metadata.row_group(group), audio_column)
        batches = table.iter_batches(_BATCH_ROWS, [group], columns)
        for index, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches)):
            row = with_named_columns(row, manifest.columns)
            listed_path = first_text(row[audio_column] or {}, "path")
            key = file_stem(listed_path) or field_text(row, "id") or f"{file_stem(manifest.name)}-{group}-{index}"
            location = AudioLocation(manifest.path, "parquet", audio_column, group, index) if is_embedded else None
            yield key, (key, location, row)


def read_parquet(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield an utterance for each row. Its audio is embedded in the row, or is the file that the row names."""
    with storage.open_to_read(manifest.path) as file:
        table = pq.ParquetFile(file, pre_buffer=False)
        audio_column = find_audio_column(table.schema_arrow)
        if not audio_column:
            raise ValueError("it has no audio column")

        def parse(entry: _Entry) -> list[Utterance]:
            utterance_id, location, row = entry
            if row.keys() >= _OWSMITH_COLUMNS:
                row |= {"source_recording_id": row["recording_id"], "source_start": row["start"]}
            audio = location or manifest.locate_audio(row[audio_column]["path"])
            # Beside a clip of its own, a row's start and end say where it was cut from.
            span = row_span(row) if "offset" in row or not location else None
            return [row_to_utterance(manifest, row, audio, utterance_id, span)]

        yield from manifest.parse_entries(_read_entries(manifest, table, audio_column), parse)
