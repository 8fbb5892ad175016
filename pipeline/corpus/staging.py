"""Keep the encoded windows and the shards of unfinished builds, so that the next build goes on where they stopped."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from owsmith.io import storage
from owsmith.io.corpus import HIDDEN_FOLDER
from owsmith.pipeline.corpus.shards import ShardKey, shard_paths, write_windows
from owsmith.pipeline.corpus.stored_shards import stored_shards
from owsmith.schemas.corpus import CorpusFile


def read_record[Record](path: str, kind: type[Record]) -> Record | None:
    """Return the JSON that a finished task left, or None if it is missing or incomplete."""
    try:
        return msgspec.json.decode(storage.read_bytes(path), type=kind)
    except FileNotFoundError, msgspec.DecodeError:
        return None


@dataclass(frozen=True)
class StagingArea:
    """The files that all the jobs in a corpus share until one of them publishes. Each is named by its contents."""

    corpus: str

    @property
    def _path(self) -> str:
        return storage.join(self.corpus, HIDDEN_FOLDER, "staged")

    @property
    def shard_folder(self) -> str:
        """The folder in which new shards are written, under their final names.

        In an object store that is the corpus itself, since a move there is a copy. On a disk it is hidden, so that a
        reader which globs the corpus does not meet them before they are published.
        """
        return self.corpus if "://" in self.corpus else self._path

    def clips_path(self, content_hash: int) -> str:
        """Return the path of a file of encoded windows."""
        name = f"{content_hash:016x}"
        return storage.join(self._path, "clips", name[:2], name)

    def _record_path(self, shard: ShardKey) -> str:
        return storage.join(self._path, "shards", ".".join(map(str, shard)))

    def finished_files(self, shard: ShardKey, kinds: Collection[str]) -> list[CorpusFile]:
        """Return the intact files that an earlier job, or an earlier attempt of this task, wrote of a shard."""
        files = read_record(self._record_path(shard), list[CorpusFile]) or []
        return [file for stored in stored_shards(files) for file in stored.intact_files(self.shard_folder, kinds)]

    def write_shard(
        self, shard: ShardKey, batches: Callable[[], Iterator[pa.RecordBatch]], kinds: Collection[str]
    ) -> list[CorpusFile]:
        """Write a shard in some formats, and return its files."""
        path = self._record_path(shard)
        others = [file for file in read_record(path, list[CorpusFile]) or () if file.kind not in kinds]
        storage.write_bytes(path, msgspec.json.encode(others))  # first, so that no shard is ever without an owner
        files = write_windows(shard, batches, kinds, self.shard_folder)
        storage.write_bytes(path, msgspec.json.encode([*others, *files]))
        return files

    def paths_in_corpus(self) -> set[str]:
        """Return the paths in the corpus itself at which jobs may have written shards that are not published."""
        folder = storage.join(self._path, "shards")
        if self.shard_folder != self.corpus or not storage.exists(folder):
            return set()
        names = (name.split(".") for name in storage.list_folder(folder)[1])
        return {path for split, language, number in names for path in shard_paths((split, language, int(number)))}

    def clear(self) -> None:
        """Delete the encoded windows, and whatever else is in the hidden folder."""
        storage.remove_tree(self._path)
