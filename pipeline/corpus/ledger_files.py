"""Read a ledger in batches, whichever release wrote it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.schemas.corpus import LINE_SCHEMA, RECORDING_SCHEMA, Row
from owsmith.schemas.errors import UserError

_BATCH_ROWS = 50_000
_SCHEMAS = {"recordings": RECORDING_SCHEMA, "lines": LINE_SCHEMA}
_BULKY_COLUMNS = ("passing", "passing_error", "fingerprint", "score_histograms")


@dataclass(frozen=True, order=True)
class LedgerFiles:
    """One part of the ledger in `folder`: a Parquet file of recordings, and the file of their lines.

    Both have the file name `name`. In the methods, `table` is `recordings` or `lines`.
    """

    folder: str
    name: str

    def batches(self, table: str, columns: Sequence[str], recording_ids: pa.Array | None = None) -> Iterator[pa.Table]:
        """Yield a table's rows in batches, optionally only those of some recordings.

        A column that the ledger's format version lacks is filled with nulls.
        """
        path = storage.join(self.folder, "ledger", table, self.name)
        schema = _SCHEMAS[table]
        try:
            with storage.open_to_read(path) as file:
                parquet = pq.ParquetFile(file, pre_buffer=False)
                present = [name for name in columns if name in parquet.schema_arrow.names]
                for batch in parquet.iter_batches(_BATCH_ROWS, columns=present, use_threads=False):
                    if recording_ids is not None:
                        batch = batch.filter(pc.is_in(batch["recording_id"], recording_ids))
                    arrays = [
                        batch[name] if name in present else pa.nulls(len(batch), schema.field(name).type)
                        for name in columns
                    ]
                    yield pa.table(arrays, names=columns)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise UserError(
                f"The ledger's file {path} is missing or damaged: copy or build the corpus again."
            ) from error

    def rows(self, table: str, recording_ids: Sequence[str]) -> list[Row]:
        """Return a table's rows for some recordings, without the bulky columns."""
        columns = [name for name in _SCHEMAS[table].names if name not in _BULKY_COLUMNS]
        batches = self.batches(table, columns, pa.array(recording_ids, pa.string()))
        return [row for batch in batches for row in batch.to_pylist()]


def pair_with_lines(recordings: Iterable[Row], lines: Iterable[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Yield each recording of a part of the ledger with its lines. The two files are in the same order."""
    groups = groupby(lines, itemgetter("recording_id"))
    recording_id, group = next(groups, (None, iter(())))
    for row in recordings:
        if recording_id == row["recording_id"]:
            yield row, list(group)
            recording_id, group = next(groups, (None, iter(())))
        else:
            yield row, []
