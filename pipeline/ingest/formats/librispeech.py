"""Read LibriSpeech's layout: a folder per chapter, with an audio file per utterance and the text in `*.trans.txt`."""

import re
from collections.abc import Iterator

from owsmith.io import storage
from owsmith.pipeline.ingest.join import parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import file_stem, read_keyed_lines
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue

# Other corpora borrow the layout, and must not get its licence with it.
_LIBRISPEECH_CHAPTER = re.compile(r"/(train|dev|test)-(clean|other)(-\d+)?/\d+/\d+$")
_CREDIT = {"license": "CC-BY-4.0", "author": "LibriSpeech", "source_url": "https://www.openslr.org/12"}


def read_librispeech(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of one chapter's `*.trans.txt`."""
    names = storage.list_folder(manifest.folder)[1]
    media = {file_stem(name): name for name in names if is_media_name(name)}
    credit: Row = _CREDIT | {"language": "eng"} if _LIBRISPEECH_CHAPTER.search(manifest.folder) else {}
    for utterance_id, text in read_keyed_lines(manifest.path):
        part = AudioPart(
            AudioLocation(manifest.sibling(media.get(utterance_id, f"{file_stem(utterance_id)}.flac"))), (Cue(text),)
        )
        yield manifest.make_utterance(
            utterance_id, part, parent_from_id(utterance_id), channel_id=utterance_id.partition("-")[0], **credit
        )
