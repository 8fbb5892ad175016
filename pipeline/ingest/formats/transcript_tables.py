"""Read the corpora whose tables have no header or no audio column: LJ Speech, MLS, FLEURS and VoxPopuli."""

import posixpath
import re
from collections.abc import Callable, Iterator

from owsmith.io import storage
from owsmith.language.codes import to_iso639_3
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.formats.tables import unquote
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import file_stem, read_text_lines
from owsmith.schemas.recording import AudioLocation

# Each matches the start of its corpus's table.
LJ_SPEECH_START = re.compile(r"\s*[^\s|,]+ *\|[^|\r\n]+(\|[^|\r\n]*)?[| ]*([\r\n]|$)")
MLS_START = re.compile(r"\d+_\d+_\d+\t")
FLEURS_START = re.compile(r"\d+\t\d+\.wav(\t[^\t\n]*){3}\t\d+\t")
VOXPOPULI_START = re.compile(r"id\traw_text\tnormalized_text\tspeaker_id\t")

_LJ_SPEECH_ID = re.compile(r"LJ\d{3}-\d{4}")
_LJ_SPEECH = {"language": "eng", "license": "public-domain", "author": "LJ Speech", "speaker": "LJ"}
_MLS_LANGUAGES = {"english": "eng", "german": "deu", "dutch": "nld", "french": "fra", "spanish": "spa"}
_MLS_LANGUAGES |= {"italian": "ita", "portuguese": "por", "polish": "pol"}
_MLS = {"license": "CC-BY-4.0", "author": "Multilingual LibriSpeech", "source_url": "https://www.openslr.org/94"}
_FLEURS = {"license": "CC-BY-4.0", "author": "FLEURS", "source_url": "https://huggingface.co/datasets/google/fleurs"}
_VOXPOPULI = {"license": "CC0", "author": "VoxPopuli", "source_url": "https://github.com/facebookresearch/voxpopuli"}


def _parse_lines(
    manifest: ManifestFile, separator: str, parse: Callable[[list[str]], Utterance], header_lines: int = 0
) -> Iterator[Utterance]:
    """Apply `parse` to the cells of each line. No cell of these tables holds the separator."""
    lines = ((number, line) for number, line in read_text_lines(manifest.path) if number > header_lines)
    return manifest.parse_entries(lines, lambda line: [parse(line.split(separator))])


def read_lj_speech(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of `id|text|normalised text`, or of `id|text` or `id|speaker|text` as TTS corpora have."""

    def parse(cells: list[str]) -> Utterance:
        name, text, *rest = map(unquote, cells)  # a spreadsheet may have saved it
        row = {"text": text}
        if _LJ_SPEECH_ID.fullmatch(name):
            row |= _LJ_SPEECH
        elif rest and " " not in text and len(rest[0]) > 2 * len(text):
            row = {"speaker": text, "text": rest[0]}
        audio = manifest.locate_audio(name if is_media_name(name) else f"{name}.wav", "wavs")
        stem = posixpath.splitext(manifest.relative_name(audio.path))[0]
        return row_to_utterance(manifest, row, audio, name if _LJ_SPEECH_ID.fullmatch(name) else stem)

    return _parse_lines(manifest, "|", parse)


def read_mls(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of one split's `transcripts.txt`. An id is `<speaker>_<book>_<number>`."""
    release = re.fullmatch(r"mls_([a-z]+)(?:_opus)?", posixpath.basename(posixpath.dirname(manifest.folder)))
    corpus = _MLS | {"language": _MLS_LANGUAGES.get(release[1], "")} if release else {}

    def audio_stem(name: str) -> str:
        speaker, book, _ = name.split("_")
        return manifest.sibling(f"audio/{speaker}/{book}/{name}")

    _, first_line = next(read_text_lines(manifest.path))
    suffix = ".opus" if storage.exists(audio_stem(first_line.split()[0]) + ".opus") else ".flac"

    def parse(cells: list[str]) -> Utterance:
        name, text = cells
        row = corpus | {"text": text, "speaker": name.partition("_")[0]}
        return row_to_utterance(manifest, row, AudioLocation(audio_stem(name) + suffix), name)

    return _parse_lines(manifest, "\t", parse)


def read_fleurs(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of one split's TSV. Its audio is in `audio/<split>.tar.gz`, or unpacked beside that."""
    split = file_stem(manifest.path)
    archive = manifest.sibling(f"audio/{split}.tar.gz")
    is_packed = storage.exists(archive) and not storage.is_folder(manifest.sibling(f"audio/{split}"))
    language = to_iso639_3(posixpath.basename(manifest.folder).partition("_")[0])  # of `de_de` or `cmn_hans_cn`
    corpus = _FLEURS | {"language": language}

    def parse(cells: list[str]) -> Utterance:
        _sentence_id, name, text, *_ = cells
        stem = file_stem(name)
        audio = AudioLocation(archive, "tar", stem) if is_packed else manifest.locate_audio(name, f"audio/{split}")
        return row_to_utterance(manifest, corpus | {"text": text}, audio, stem)

    return _parse_lines(manifest, "\t", parse)


def read_voxpopuli(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of `asr_<split>.tsv`. An id starts with the year, which is the folder of its audio."""
    language = to_iso639_3(posixpath.basename(manifest.folder).removesuffix("_accented"))
    corpus = _VOXPOPULI | {"language": language}

    def parse(cells: list[str]) -> Utterance:
        name, raw_text, text, speaker, split, *_ = cells
        row = corpus | {"raw_text": raw_text, "text": text, "speaker": speaker, "split": split}
        return row_to_utterance(manifest, row, AudioLocation(manifest.sibling(f"{name[:4]}/{name}.ogg")), name)

    return _parse_lines(manifest, "\t", parse, header_lines=1)
