"""Train an OWSM tokenizer on the text of finished corpora."""

import random
from collections.abc import Iterator

import pyarrow.parquet as pq

from owsmith.models.tokens.owsm import OwsmVocabulary, train_vocabulary
from owsmith.pipeline import storage
from owsmith.pipeline.export.manifest import read_manifest
from owsmith.schemas.errors import UserError

_MOST_WINDOWS = 1_000_000  # SentencePiece holds its text in memory, many times over


def _texts(path: str) -> Iterator[str]:
    with storage.open_to_read(path) as file:
        yield from filter(None, pq.read_table(file, columns=["text"])["text"].to_pylist())


def train_tokenizer(corpora: storage.Paths, size: int = 50_002) -> OwsmVocabulary:
    """On the train split, or an even sample of it. Every language in the corpora gets its tokens."""
    manifests = {corpus: read_manifest(corpus) for corpus in storage.all_absolute(corpora)}
    shards = {
        storage.join(corpus, file.path): file.rows
        for corpus, manifest in manifests.items()
        for file in manifest.files
        if (file.kind, file.split) == ("parquet", "train")
    }
    if not shards:
        raise UserError("There is no train split in Parquet to learn from: build the corpus with --format parquet.")
    share, chance = _MOST_WINDOWS / sum(shards.values()), random.Random(0)
    translated = [pair for manifest in manifests.values() for pair in manifest.translated.items()]
    return train_vocabulary(
        (text for path in shards for text in _texts(path) if chance.random() < share),
        languages=[language for manifest in manifests.values() for language in (*manifest.kept, *manifest.translated)],
        targets=[target for _, targets in translated for target in targets],
        size=size,
    )
