"""Write shards in Lhotse's Shar format.

Lhotse makes the manifests. Its `SharWriter` is not used, because it re-encodes the audio and needs a local disk.
"""

import gzip
import io
import tarfile
from collections.abc import Iterable
from typing import BinaryIO

from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment
from lhotse.supervision import AlignmentItem

from owsmith.pipeline.corpus.audio_files import json_line
from owsmith.pipeline.corpus.files import write_file
from owsmith.schemas.corpus import CorpusFile, Row
from owsmith.schemas.units import SAMPLE_RATE

_CUSTOM_COLUMNS = (
    "channel_id", "target_language", "task", "segments", "transcript", "prev_text", "label_source", "score",
    "license", "author", "source_url", "machine_made", "repairs", "label_error", "sung", "level", "bandwidth",
    "clipping",
)  # fmt: skip


def _make_cut(row: Row, split: str) -> MonoCut:
    """Convert a window's row to a Lhotse cut, with the remaining columns in `custom`."""
    name, duration = row["id"], row["duration"]
    source = AudioSource(type="shar", channels=[0], source="")
    recording = Recording(name, [source], SAMPLE_RATE, round(duration * SAMPLE_RATE), duration)
    # One supervision for the whole window, as ASR recipes expect; the timed lines are in `segments`.
    supervision = SupervisionSegment(name, name, 0.0, duration, text=row["text"], language=row["language"])
    if words := row.get("words"):
        items = [AlignmentItem(word["text"], word["start"], round(word["end"] - word["start"], 3)) for word in words]
        supervision.alignment = {"word": items}
    custom = {column: row[column] for column in _CUSTOM_COLUMNS if row.get(column) is not None}
    custom |= {"split": split, "source_recording_id": row["recording_id"], "source_start": row["start"]}
    return MonoCut(name, 0.0, duration, 0, [supervision], recording=recording, custom=custom)


def write_shar(folder: str, archive_path: str, cuts_path: str, split: str, rows: Iterable[Row]) -> list[CorpusFile]:
    """Write one shard's tar archive of audio and its file of cuts, and return their manifest entries."""
    cuts = []

    def write_audio(file: BinaryIO) -> int:
        with tarfile.open(fileobj=file, mode="w|") as archive:
            for row in rows:
                cut = _make_cut(row, split)
                cuts.append(json_line(cut.to_dict()))
                members = {
                    row["audio"]["path"]: row["audio"]["bytes"],
                    f"{cut.id}.json": json_line(cut.recording.to_dict()),
                }
                for member, content in members.items():
                    header = tarfile.TarInfo(member)
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
        return len(cuts)

    def write_cuts(file: BinaryIO) -> int:
        file.write(gzip.compress(b"".join(cuts), mtime=0))
        return len(cuts)

    return [
        write_file(folder, archive_path, "shar", write_audio),
        write_file(folder, cuts_path, "shar", write_cuts),
    ]
