"""Read Lhotse Shar shards without importing Lhotse. A shard is a file of cuts and a tar archive of their audio."""

import posixpath
import tarfile
from collections.abc import Iterator, Sequence

from owsmith.io import storage
from owsmith.io.text_files import read_json_lines
from owsmith.schemas.corpus import WINDOW_SCHEMA, Row
from owsmith.schemas.errors import UserError

_SEARCH_MARGIN_BYTES = (2**23, 2**26)  # how far before a clip's estimated offset each attempt starts


def shar_archive(cuts_path: str) -> str:
    """Return the path of the tar archive that holds the audio of a file of cuts."""
    folder, name = posixpath.split(cuts_path)
    return storage.join(folder, name.replace("cuts.", "recording.").replace(".jsonl.gz", ".tar"))


def read_cuts(cuts_path: str, words: bool = True) -> list[Row]:
    """Return a shard's cuts as window rows, without their audio. With `words` false, the word times are left out."""
    rows = []
    for cut in read_json_lines(cuts_path):
        custom, supervision = cut["custom"], cut["supervisions"][0]
        renamed = {"recording_id": custom["source_recording_id"], "start": custom["source_start"]}
        if (alignment := supervision.pop("alignment", None)) and words:
            renamed["words"] = [
                {"start": start, "end": round(start + duration, 3), "text": text}
                for text, start, duration, *_ in alignment["word"]
            ]
        rows.append(dict.fromkeys(WINDOW_SCHEMA.names) | custom | supervision | renamed)
    return rows


def read_shar(cuts_path: str, rows: list[Row], indices: Sequence[int]) -> Iterator[Row]:
    """Yield the `rows` at the ascending `indices`, with their audio. `rows` is the result of `read_cuts`.

    A tar file has no index, and scanning it from the start would download all of it from an object store. So the
    first clip's offset is estimated from the durations. The scan starts a little before that offset, and further back
    if it has missed the clip.
    """
    path = shar_archive(cuts_path)
    size = storage.file_info(path)["size"]
    index_by_id = {row["id"]: index for index, row in enumerate(rows)}
    pending = list(reversed(indices))
    if not pending:
        return
    estimated_offset = size * sum(row["duration"] for row in rows[: indices[0]]) / sum(row["duration"] for row in rows)
    with storage.open_to_read(path) as file:
        for margin in (*_SEARCH_MARGIN_BYTES, size):
            file.seek(int(max(estimated_offset - margin, 0)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE)
            with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
                for member in archive:
                    window_id, suffix = posixpath.splitext(member.name)
                    index = index_by_id.get(window_id, -1)
                    if suffix == ".json" or index < pending[-1]:
                        continue
                    if index > pending[-1]:  # the scan started too late
                        break
                    clip = archive.extractfile(member)
                    yield rows[pending.pop()] | {"audio": {"bytes": clip.read() if clip else None, "path": member.name}}
                    if not pending:
                        return
    raise UserError(f"{path} lacks the clip {rows[pending[-1]]['id']}: copy or build the corpus again.")
