"""Describe the shards that a corpus holds, each of which may be there in several formats."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from owsmith.io import storage
from owsmith.pipeline.corpus.audio_files import clip_folder
from owsmith.pipeline.corpus.checksums import verify_file
from owsmith.pipeline.corpus.shards import SHARD_KINDS, ShardKey, shard_key, window_ids_in
from owsmith.schemas.corpus import CorpusFile
from owsmith.schemas.errors import StorageError

_log = logging.getLogger(__name__)


class StoredShard(NamedTuple):
    """A shard, with its files in each format that the corpus has. A format's first file lists the windows."""

    shard: ShardKey
    copies: tuple[tuple[CorpusFile, ...], ...]

    def may_have_bytes(self, size: float) -> bool:
        """Return whether the shard may be at least this large, by the manifest, which lacks the sizes of clips."""
        return self.copies[0][0].kind == "audio" or self.copies[0][-1].bytes >= size

    def audio_bytes(self, corpus: str) -> int:
        """Return the size of the files that hold the audio, in the first format."""
        file = self.copies[0][-1]
        if file.kind != "audio":
            return file.bytes
        with suppress(FileNotFoundError):
            return storage.folder_bytes(storage.join(corpus, clip_folder(file.path)))
        return 0

    def window_ids(self, corpus: str) -> list[tuple[str, str]]:
        """Return the recording's id and the window's for each window. A damaged shard may give none."""
        for listing, *_ in self.copies:
            try:
                return window_ids_in(corpus, listing)
            except StorageError:
                raise
            except OSError, ValueError, LookupError, EOFError, zlib.error:
                _log.warning("%s is missing or damaged", listing.path, exc_info=True)
        return []

    def intact_files(self, folder: str, kinds: Collection[str]) -> list[CorpusFile]:
        """Return the files of each of these formats in which all the checksums hold."""
        wanted = (files for files in self.copies if files[0].kind in kinds)
        return [file for files in wanted if not any(verify_file(folder, each) for each in files) for file in files]


def stored_shards(files: Iterable[CorpusFile]) -> list[StoredShard]:
    """Group the files of a corpus by shard and format."""
    files_by_shard: dict[ShardKey, dict[str, list[CorpusFile]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(files, key=lambda file: file.path):
        if file.kind in SHARD_KINDS and (shard := shard_key(file)):
            files_by_shard[shard][file.kind].append(file)
    return [
        StoredShard(shard, tuple(tuple(files_by_kind[kind]) for kind in SHARD_KINDS if kind in files_by_kind))
        for shard, files_by_kind in files_by_shard.items()
    ]
