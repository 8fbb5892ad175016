"""Write one shard's windows in each format that was asked for."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from owsmith.pipeline.export.files import labelled, write_parquet
from owsmith.pipeline.export.plan import shuffled_order
from owsmith.pipeline.export.windows import Clips, read_clips
from owsmith.schemas.corpus import WINDOW_SCHEMA, CorpusFile


def write_shard(
    shard: tuple[tuple[str, str, int], Iterable[Clips]], formats: tuple[str, ...], folder: str
) -> list[CorpusFile]:
    (split, language, number), recordings = shard
    ordered = sorted(recordings, key=lambda clips: shuffled_order(clips.recording_id))

    def batches() -> Iterator[pa.RecordBatch]:
        return (batch for clips in ordered for batch in read_clips(clips))

    files = []
    if "parquet" in formats:
        path = f"data/{split}/{language}/part-{number:06}.parquet"
        files.append(write_parquet(folder, path, "parquet", WINDOW_SCHEMA, batches()))
    if "shar" in formats:
        from owsmith.pipeline.export.shar import write_shar  # Lhotse takes seconds to import

        rows = (row for batch in batches() for row in batch.to_pylist())
        files += write_shar(folder, f"{split}.{language}.{number:06}", split, rows)
    return [labelled(file, split, language) for file in files]
