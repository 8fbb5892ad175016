"""Check one file of a corpus against its size and its checksum."""

import hashlib
import posixpath
from functools import partial

from owsmith.io import storage
from owsmith.io.text_files import read_json_lines
from owsmith.pipeline.corpus.audio_files import clip_folder
from owsmith.schemas.corpus import CorpusFile

_CHUNK_BYTES = 8 * 2**20


def _check_content(path: str, sha256: str, size: int | None = None) -> str | None:
    """Return how a file differs from its expected checksum and size, or None if it matches."""
    try:
        if size is not None:
            actual_size = storage.file_info(path)["size"]
            if actual_size != size:
                return f"has {actual_size:,} bytes, and should have {size:,}"
        with storage.open_to_read(path) as file:
            digest = hashlib.sha256()
            for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                digest.update(chunk)
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        return "is missing"
    return None if digest.hexdigest() == sha256 else "has been changed"


def verify_file(corpus: str, file: CorpusFile) -> dict[str, str]:
    """Return the problems, by path, of a file or of the clips that it lists. With no checksum it need only exist."""
    path = storage.join(corpus, file.path)
    if not file.sha256:
        return {} if storage.exists(path) else {file.path: "is missing"}
    if problem := _check_content(path, file.sha256, file.bytes):
        return {file.path: problem}
    if file.kind != "audio":
        return {}
    clip_checksums = {
        storage.join(clip_folder(file.path), posixpath.basename(entry["audio_filepath"])): entry["sha256"]
        for entry in read_json_lines(path)
    }
    problems = {}
    for clip, sha256 in clip_checksums.items():
        if problem := _check_content(storage.join(corpus, clip), sha256):
            problems[clip] = problem
    return problems
