"""Read Kaldi data directories, including OWSM's, which add task and time tokens, `text.ctc` and `text.prev`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.language.codes import to_iso639_3
from owsmith.pipeline.ingest.join import OWSM_ID, parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.parsing import parse_seconds, read_keyed_lines
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue, Span, Translation

TABLE_NAMES = ("wav.scp", "text", "text.ctc", "text.prev", "utt2spk", "utt2lang")
_OWSM_TASK_TOKENS = re.compile(r"<(?P<language>\w+)><(asr|st_(?P<target>\w+))>(<notimestamps>)?")
_OWSM_TIME_TOKEN = re.compile(r"<(\d+\.\d\d)>")
_ARK_OFFSET = re.compile(r"(?:ark:)?(.+):(\d{1,13})")
_OWSM_NO_TEXT = "<na>"


def command_location(manifest: ManifestFile, command: str) -> AudioLocation:
    """Return the location of audio that a shell command prints. Raises `BadRecording` without `--allow-pipes`."""
    if not manifest.allow_pipes:
        raise BadRecording(Reason.PIPE_REFUSED, "its audio is a command: give --allow-pipes if you trust the manifest")
    return AudioLocation(storage.absolute("."), "command", command)


def _locate_audio(manifest: ManifestFile, listed_path: str | None) -> AudioLocation:
    """Parse a value of wav.scp: a command that ends in `|`, an `archive:offset`, or a file's path."""
    if not listed_path:
        raise BadRecording(Reason.NO_AUDIO, "wav.scp does not list it")
    if listed_path.endswith("|"):
        return command_location(manifest, listed_path.removesuffix("|").strip())
    if match := _ARK_OFFSET.fullmatch(listed_path):
        return AudioLocation(manifest.resolve_path(match[1]), "ark", index=int(match[2]))
    return manifest.locate_audio(listed_path)


def _parse_cues(text: str, span: Span | None) -> tuple[Cue, ...]:
    """Split a text into a cue between each two of OWSM's time tokens. Text outside them makes it all one cue."""
    pieces = _OWSM_TIME_TOKEN.split(text)
    texts = pieces[::2]
    if texts[0].strip() or texts[-1].strip():
        cues = [Cue(" ".join("".join(texts).split()), span)]
    else:
        offset = span.start if span else 0.0
        times = [offset + float(time) for time in pieces[1::2]]
        cues = [Cue(words.strip(), Span(*ends)) for words, ends in zip(texts[1:], pairwise(times), strict=False)]
    return tuple(cue for cue in cues if cue.text not in ("", _OWSM_NO_TEXT))


def _make_utterance(
    manifest: ManifestFile, tables: dict[str, DiskDict], utterance_id: str, segment: str | None
) -> Utterance:
    """Gather an utterance from the directory's tables. `segment` is its value in `segments`, if that file exists."""
    recording_id, span = utterance_id, None
    if segment is not None:
        recording_id, start, end = segment.split()[:3]
        if parse_seconds(end) >= 0:  # Kaldi's -1 is the file's end
            span = Span(parse_seconds(start), parse_seconds(end))
    text = tables["text"].get(utterance_id) or ""
    language = tables["utt2lang"].get(utterance_id)
    part = AudioPart(_locate_audio(manifest, tables["wav.scp"].get(recording_id)))

    task = _OWSM_TASK_TOKENS.match(text)
    if task:
        text, language = text[task.end() :], task["language"]
    cues = _parse_cues(text, span)
    if task and task["target"]:
        transcript = (tables["text.ctc"].get(utterance_id) or "").replace(_OWSM_NO_TEXT, "")
        part = replace(part, translations=(Translation(to_iso639_3(task["target"]), cues, transcript),))
    else:
        part = replace(part, cues=cues)
    window = OWSM_ID.fullmatch(utterance_id)
    if window and not span:
        follows = tables["text.prev"].get(utterance_id) not in (None, "", _OWSM_NO_TEXT)
        part = replace(part, follows=follows, duration=max(int(window["end"]) - int(window["start"]), 0) / 1000)

    speaker = tables["utt2spk"].get(utterance_id)
    if speaker == utterance_id:  # Kaldi's way to say that the speaker is unknown
        speaker = None
    parent = None if span else parent_from_id(recording_id)
    return manifest.make_utterance(
        recording_id, part, parent, utterance_id, language=to_iso639_3(language), channel_id=speaker
    )


def read_kaldi(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of the data directory whose wav.scp is `manifest`."""
    with ExitStack() as stack:

        def open_table(name: str) -> DiskDict:
            return stack.enter_context(DiskDict(read_keyed_lines(manifest.sibling(name))))

        tables = {name: open_table(name) for name in TABLE_NAMES}
        has_segments = storage.exists(manifest.sibling("segments"))
        utterance_table = open_table("segments") if has_segments else tables["wav.scp"]
        entries = ((key, (key, value if has_segments else None)) for key, value in utterance_table.items())
        yield from manifest.parse_entries(entries, lambda entry: [_make_utterance(manifest, tables, *entry)])
        for key, _ in tables["text"].items():
            if utterance_table.get(key) is None:
                error = BadRecording(Reason.NO_AUDIO, "it has text, but no audio is listed")
                yield manifest.faulty_utterance(key, error)
