"""Check a corpus's files against its manifest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from owsmith.io import storage
from owsmith.io.corpus import read_manifest
from owsmith.pipeline.corpus.checksums import verify_file
from owsmith.pipeline.corpus.folder import pending_manifests, unlisted_own_files
from owsmith.schemas.corpus import Manifest
from owsmith.schemas.errors import UserError

_NUM_THREADS = 16  # hashing releases the GIL, and an object store serves many requests at once
_GLOBBED_FOLDERS = ("data", "shar", "ledger")  # readers glob these, so they would load a stray file too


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


def _problems(corpus: str, manifest: Manifest) -> dict[str, str]:
    """Return what is wrong with a corpus by its manifest, less what a job that is publishing a new one explains."""
    strays = set(_globbed_files(corpus)) - {file.path for file in manifest.files}
    problems: dict[str, str] = {}
    with ThreadPoolExecutor(_NUM_THREADS) as threads:
        for file_problems in threads.map(partial(verify_file, corpus), manifest.files):
            problems |= file_problems
    for pending in pending_manifests(corpus) if problems else ():
        for file in pending.files:  # those with fixed names are replaced just before the manifest
            if file.path in problems and not verify_file(corpus, file):
                del problems[file.path]
    for path in strays and strays - unlisted_own_files(corpus):
        if storage.exists(storage.join(corpus, path)):
            problems[path] = "is not in the manifest"
    return problems


def verify(corpus: storage.StrPath) -> dict[str, str]:
    """Check a corpus's files against the sizes and checksums in its manifest, and look for stray files.

    It may run during a build. If that publishes meanwhile, the new corpus is checked.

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
    while True:
        manifest = read_manifest(folder)
        problems = _problems(folder, manifest)
        if not problems or read_manifest(folder) == manifest:
            return dict(sorted(problems.items()))
