"""Read NIST's segment time mark (STM) files, as TED-LIUM and the NIST evaluations have beside SPHERE audio."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from owsmith.io import storage
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import parse_seconds, read_text_lines
from owsmith.schemas.recording import AudioLocation, Span

_LABEL = re.compile(r"^<[^<>]*>\s*")
_UNSCORED = "ignore_time_segment_in_scoring"
_AUDIO_FOLDERS = ("../sph", "", "../wav", "../audio", "sph", "wav", "audio")
_AUDIO_SUFFIXES = (".sph", ".wav", ".flac", ".mp3", ".opus")
_SECOND_CHANNEL = ("b", "2")
# A lexicon's variant, as in `the(2)`, and the space that TED-LIUM has in `it 's`.
_TOKENISER_MARKS = re.compile(r"(?<=\w)\(\d\)|(?<=\w) (?='(?:s|t|re|ve|ll|d|m)\b)")
_TED_LIUM = {"language": "eng", "license": "CC-BY-NC-ND-3.0", "author": "TED-LIUM"}


class StmLine(NamedTuple):
    """One segment. Its text is empty if it is not to be scored."""

    file: str
    channel: str
    speaker: str
    span: Span
    text: str


def parse_stm_line(line: str) -> StmLine:
    """Parse `file channel speaker start end [<label>] text`, or raise `ValueError`."""
    file, channel, speaker, start, end, *words = line.split()
    text = _LABEL.sub("", " ".join(words))
    span = Span(parse_seconds(start), parse_seconds(end))
    return StmLine(file, channel, speaker, span, "" if text.lower() == _UNSCORED else text)


def read_stm(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield an utterance for each segment. Each side of a call is a recording of its own."""
    lines = [(number, line) for number, line in read_text_lines(manifest.path) if not line.lstrip().startswith(";;")]
    fields = (line.split() for _, line in lines)
    calls = {words[0] for words in fields if len(words) > 1 and words[1].lower() in _SECOND_CHANNEL}
    corpus = _TED_LIUM if re.search(r"ted-?lium", manifest.path, re.I) else {}

    @cache
    def find_audio(file: str) -> str:
        names = [file] if is_media_name(file) else [file + suffix for suffix in _AUDIO_SUFFIXES]
        paths = [manifest.resolve_path(posixpath.join(folder, name)) for folder in _AUDIO_FOLDERS for name in names]
        return next(filter(storage.is_file, paths), paths[0])

    def parse(line: str) -> Iterator[Utterance]:
        segment = parse_stm_line(line)
        if not segment.text:
            return
        audio, recording_id = AudioLocation(find_audio(segment.file)), segment.file
        if segment.file in calls:
            audio = replace(audio, channel=int(segment.channel.lower() in _SECOND_CHANNEL))
            recording_id += f"-{segment.channel}"
        row = corpus | {"text": _TOKENISER_MARKS.sub("", segment.text), "speaker": segment.speaker}
        yield row_to_utterance(manifest, row, audio, recording_id, segment.span)

    return manifest.parse_entries(lines, parse)
