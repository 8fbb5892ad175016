"""Copy a Parquet file with an audio column, as Hugging Face `datasets` writes it."""

from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.pipeline.annotate.copies import ADDED_COLUMNS, Copies, Entries
from owsmith.pipeline.ingest.manifests import ManifestFile

_BATCH_ROWS = 100  # they hold audio


def copy_parquet(manifest: ManifestFile, entries: Entries, copies: Copies) -> None:
    """Write a file's two copies, with its schema's metadata and its audio as they are."""
    with (
        storage.open_to_read(manifest.path) as source,
        storage.open_to_write(copies.annotated) as annotated_file,
        storage.open_to_write(copies.cleaned) as cleaned_file,
    ):
        table = pq.ParquetFile(source, pre_buffer=False)
        schema = table.schema_arrow
        own_columns = [column for column in schema if column.name not in ADDED_COLUMNS]
        added = zip(ADDED_COLUMNS, (pa.string(), pa.float64()), strict=True)
        wider = pa.schema([*own_columns, *added], schema.metadata)
        with pq.ParquetWriter(annotated_file, wider) as annotated, pq.ParquetWriter(cleaned_file, schema) as cleaned:
            for batch in table.iter_batches(_BATCH_ROWS):
                verdicts = [verdict for _, (verdict,) in islice(entries, len(batch))]
                columns = [*(batch[column.name] for column in own_columns), *zip(*verdicts, strict=True)]
                annotated.write_batch(pa.record_batch(columns, schema=wider))
                if good := batch.filter(
                    [not verdict.is_bad for verdict in verdicts]
                ):  # `datasets` fails on an empty group
                    cleaned.write_batch(good)
