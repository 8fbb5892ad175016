"""Write the annotated and the cleaned copy of each manifest of an audit's input."""

import logging
import posixpath
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from owsmith.io import storage
from owsmith.pipeline.annotate import json_manifests
from owsmith.pipeline.annotate.copies import Copies, Entries
from owsmith.pipeline.annotate.kaldi import copy_kaldi
from owsmith.pipeline.annotate.parquet import copy_parquet
from owsmith.pipeline.annotate.tables import copy_table
from owsmith.pipeline.annotate.verdicts import LedgerVerdicts
from owsmith.pipeline.ingest.detect import READ_ERRORS, Reader, files_read_with
from owsmith.pipeline.ingest.discover import find_manifests
from owsmith.pipeline.ingest.formats import kaldi, lhotse, parquet, tables
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.schemas.errors import StorageError
from owsmith.schemas.recipe import Recipe

_log = logging.getLogger(__name__)

COPY_FOLDERS = Copies._fields
_WRITERS: dict[Reader, Callable[[ManifestFile, Entries, Copies], None]] = {
    tables.read_nemo: partial(json_manifests.copy_json_manifest, rewrite=json_manifests.rewrite_row),
    lhotse.read_cuts: partial(json_manifests.copy_json_manifest, rewrite=json_manifests.rewrite_cut),
    lhotse.read_supervisions: partial(json_manifests.copy_json_manifest, rewrite=json_manifests.rewrite_supervision),
    tables.read_table: copy_table,
    parquet.read_parquet: copy_parquet,
    kaldi.read_kaldi: copy_kaldi,
}


def _can_copy(manifest: ManifestFile) -> bool:
    """Return whether a manifest has a writer. Lhotse Shar has none, since its cuts must keep in step with a tar."""
    is_shar = manifest.reader is lhotse.read_cuts and storage.exists(lhotse.shar_archive(manifest))
    return manifest.reader in _WRITERS and not is_shar


def _entries(manifest: ManifestFile, ledger: LedgerVerdicts, counts: Counter[str]) -> Entries:
    """Yield the verdicts on a manifest's entries, and count them."""
    # A Parquet file's rows need not have distinct keys.
    is_one_each = manifest.reader is not lhotse.read_cuts
    numbered = enumerate(manifest.reader(manifest))
    for (_, key), group in groupby(numbered, lambda pair: (pair[0] if is_one_each else 0, pair[1].entry)):
        verdicts = [ledger.of(utterance) for _, utterance in group]
        counts.update(rows=len(verdicts), cleaned_rows=sum(not verdict.is_bad for verdict in verdicts))
        if key is not None:
            yield key, verdicts


def _copy_as_it_is(path: str, copies: Copies) -> None:
    for copy in copies:
        with storage.open_to_read(path) as source, storage.open_to_write(copy) as target:
            shutil.copyfileobj(source, target)


def _is_fault_of_input(error: Exception, out: str) -> bool:
    """Return whether an error came from reading a manifest, and not from the storage or from writing into `out`."""
    if isinstance(error, StorageError):
        return False
    if not isinstance(error, OSError) or error.errno is None:  # a decoder's errors have no number
        return True
    return bool(error.filename) and not str(error.filename).startswith(f"{out}/")


def write_back(inputs: list[str], recipe: Recipe, folder: str, allow_pipes: bool) -> dict[str, int] | None:
    """Write each manifest's copies into an audit's folder, by the verdicts of its ledger.

    Returns the numbers of `rows` and `cleaned_rows`, or None if the input has no manifest that can be copied.
    """
    found = find_manifests(inputs, recipe.input.columns)
    manifests = [replace(manifest, allow_pipes=allow_pipes) for manifest in found if _can_copy(manifest)]
    if not manifests:
        return None
    parents = [posixpath.dirname(path).split("/") for path in inputs]
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parents, strict=False))))

    def copies_of(path: str) -> Copies:
        return Copies(*(storage.join(folder, name, *filter(None, path.split("/")[depth:])) for name in COPY_FOLDERS))

    totals = Counter(rows=0, cleaned_rows=0)
    with LedgerVerdicts(folder) as ledger:
        for manifest in manifests:
            counts = Counter[str]()
            try:
                _WRITERS[manifest.reader](manifest, _entries(manifest, ledger, counts), copies_of(manifest.path))
            except READ_ERRORS as error:
                if not _is_fault_of_input(error, folder):
                    raise
                _log.warning("%s is damaged, so it has no copies: %r", manifest.name, error)
                continue
            totals.update(counts)
            for path in files_read_with(manifest)[1:] if manifest.reader is lhotse.read_supervisions else ():
                _copy_as_it_is(path, copies_of(path))
    return dict(totals)
