"""Check a corpus's files against its manifest."""

import hashlib
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from owsmith.io import storage
from owsmith.io.corpus import read_manifest
from owsmith.io.text_files import read_json_lines
from owsmith.pipeline.corpus.audio_files import clip_folder
from owsmith.schemas.corpus import CorpusFile
from owsmith.schemas.errors import UserError

_NUM_THREADS = 16  # hashing releases the GIL, and an object store serves many requests at once
_GLOBBED_FOLDERS = ("data", "shar", "ledger")  # readers glob these, so they would load a stray file too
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


def _globbed_files(corpus: str) -> Iterator[str]:
    """Yield the relative path of every visible file in the folders that readers glob."""
    for top_name in _GLOBBED_FOLDERS:
        top = storage.join(corpus, top_name)
        if not storage.is_folder(top):
            continue
        for folder, _, names in storage.walk(top):
            for name in names:
                if not name.startswith("."):
                    yield storage.join(folder, name).removeprefix(f"{corpus}/")


def verify(corpus: storage.StrPath) -> dict[str, str]:
    """Check a corpus's files against the sizes and checksums in its manifest, and look for stray files.

    Args:
        corpus: The corpus folder, as a local path or a URL.

    Returns:
        The problem of each bad file, by its path within the corpus. It is empty if the corpus is intact.

    Raises:
        UserError: The folder does not exist or is not a finished corpus.
    """
    folder = storage.absolute(corpus)
    if not storage.exists(folder):
        raise UserError(f"The corpus {corpus} does not exist: check the path.")
    files = read_manifest(folder).files
    problems = dict.fromkeys(set(_globbed_files(folder)) - {file.path for file in files}, "is not in the manifest")
    with ThreadPoolExecutor(_NUM_THREADS) as threads:
        for file_problems in threads.map(partial(verify_file, folder), files):
            problems |= file_problems
    return dict(sorted(problems.items()))
