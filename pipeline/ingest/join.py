"""Join the utterances that were cut from one chapter or video into one recording."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from owsmith.pipeline.ingest.archives import archive_key
from owsmith.pipeline.ingest.manifests import ParentRecording, Utterance
from owsmith.pipeline.ingest.provenance import assign_channel, merge_provenance
from owsmith.schemas.recording import AudioLocation, AudioPart, Recording

# Only the ids of LibriSpeech and LJSpeech are known to number consecutive speech. In most corpora, `speaker_002` does
# not follow `speaker_001`.
_CONSECUTIVE_ID = re.compile(r"(?P<id>[1-9]\d*-[1-9]\d*|LJ\d{3})-(?P<number>0\d{3})")  # and so not a date
YODAS_ID = re.compile(r"(?P<id>.+)-(?P<number>\d{5,})-(?P<start>\d{8,})-(?P<end>\d{8,})")  # times in 10 ms
OWSM_ID = re.compile(r"(?P<id>.+)_(?P<start>\d{9})_(?P<end>\d{9})(_[a-z]{2,3}_(asr|st_[a-z]{2,3}))?")  # times in ms

# A chapter counts as scattered if it lies in more archives than this base, plus one for so many of its parts.
_BASE_ARCHIVES = 2
_PARTS_PER_EXTRA_ARCHIVE = 10


def parent_from_id(utterance_id: str) -> ParentRecording | None:
    """Parse an utterance id in the style of LibriSpeech, LJSpeech, YODAS or OWSM. Return None for any other."""
    if match := _CONSECUTIVE_ID.fullmatch(utterance_id):
        return ParentRecording(match["id"], int(match["number"]))
    if match := YODAS_ID.fullmatch(utterance_id):
        return ParentRecording(match["id"], int(match["number"]), int(match["start"]) / 100)
    if match := OWSM_ID.fullmatch(utterance_id):
        return ParentRecording(match["id"], start=int(match["start"]) / 1000)
    return None


def share_provenance(utterances: list[Utterance], others: Iterable[Recording] = ()) -> Iterator[Utterance]:
    """Give each utterance of one audio file the licences and splits that any of them, or of `others`, has."""
    recordings = [utterance.recording for utterance in utterances]
    combined = merge_provenance(recordings[0], [*others, *recordings])
    outermost_root = min(utterance.root for utterance in utterances)
    for utterance in utterances:
        yield Utterance(merge_provenance(utterance.recording, [combined]), utterance.parent, outermost_root)


def join_key(utterance: Utterance) -> str:
    """Return a key that is equal for the utterances that belong in one recording."""
    recording, parent = utterance.recording, utterance.parent
    if not recording.parts:
        return ascii((recording.path, recording.id))
    if not parent:
        return ascii(recording.parts[0].audio)
    # Utterances with another licence or held-out split must stay apart from the rest.
    return ascii((utterance.root, parent.id, parent.start is None, recording.license, recording.split))


def _merge_entries(utterances: list[Utterance]) -> AudioPart:
    """Merge several entries for the same audio into one part, which has each of their cues and translations once."""
    parts = [utterance.recording.parts[0] for utterance in utterances]
    return replace(
        parts[0],
        cues=tuple(dict.fromkeys(chain.from_iterable(part.cues for part in parts))),
        translations=tuple(dict.fromkeys(chain.from_iterable(part.translations for part in parts))),
        duration=max(part.duration for part in parts),
        follows=any(part.follows for part in parts),
    )


def _make_recording(utterances: list[Utterance], recording_id: str, parts: list[AudioPart]) -> Recording:
    """Build a recording of `parts`, with the utterances' combined provenance and their commonest language."""
    entries = [utterance.recording for utterance in utterances]
    most_complete = max(entries, key=lambda entry: (bool(entry.author), bool(entry.parts[0].cues)))
    recording = replace(
        merge_provenance(most_complete, entries),
        id=recording_id,
        parts=tuple(parts),
        duration=sum(part.duration for part in parts),
        language=Counter(entry.language for entry in entries).most_common(1)[0][0],
        channel_is_stated=False,
        automatic=any(entry.automatic for entry in entries),
    )
    return assign_channel(recording, entries)


def _is_scattered(parts: list[AudioPart]) -> bool:
    """Return whether parts are strewn over shuffled shards, so that joining them would read every shard many times."""
    archives = {archive_key(part.audio) for part in parts if part.audio.is_packed}
    return len(archives) > _BASE_ARCHIVES + len(parts) / _PARTS_PER_EXTRA_ARCHIVE


def _join_in_order(utterances: list[Utterance], parent: ParentRecording) -> Iterator[Recording]:
    """Join utterances by their start time or number. A scattered chapter is left as a recording per utterance."""
    by_position: dict[tuple[float, int, int], list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        position = utterance.parent or parent
        deciseconds = 0 if position.start is None else round(10 * utterance.recording.parts[0].duration)
        by_position[position.start or 0.0, position.number or 0, deciseconds].append(utterance)
    parts = []
    previous_number = None
    for (start, number, _), entries in sorted(by_position.items()):
        part = replace(_merge_entries(entries), start=None if parent.start is None else start)
        if parent.number is not None:
            part = replace(part, follows=number - 1 == previous_number)
        parts.append(part)
        previous_number = number
    if parent.start is None and _is_scattered(parts):
        for entries in by_position.values():
            yield _make_recording(entries, entries[0].recording.id, [_merge_entries(entries)])
    else:
        yield _make_recording(utterances, parent.id, parts)


def _separate_copies(utterances: list[Utterance]) -> list[list[Utterance]]:
    """Separate the copies of a chapter that one input holds, say clean and with noise.

    The n-th distinct audio file at each position goes to the n-th copy.
    """
    copies: dict[int, list[Utterance]] = defaultdict(list)
    copy_numbers_by_position: dict[ParentRecording | None, dict[AudioLocation, int]] = defaultdict(dict)
    for utterance in utterances:
        copy_numbers = copy_numbers_by_position[utterance.parent]
        copy_number = copy_numbers.setdefault(utterance.recording.parts[0].audio, len(copy_numbers))
        copies[copy_number].append(utterance)
    return list(copies.values())


def _sort_key(utterance: Utterance) -> tuple[bool, str, str, str]:
    """Sort entries without text last, so that a table of licences or splits does not rename a recording."""
    recording = utterance.recording
    has_text = any(part.cues or part.translations for part in recording.parts)
    return not has_text, recording.id, recording.path, ascii(recording)


def join_utterances(entries: Iterable[Utterance]) -> Iterator[Recording]:
    """Join utterances that share a `join_key` into recordings, usually one. Their order does not matter."""
    utterances = sorted(entries, key=_sort_key)
    first = utterances[0]
    if not first.recording.parts:
        yield first.recording
    elif not first.parent:
        yield _make_recording(utterances, first.recording.id, [_merge_entries(utterances)])
    elif first.parent.number is None:  # windows: each task has a copy of the audio, and those copies are merged
        yield from _join_in_order(utterances, first.parent)
    else:
        for copy in _separate_copies(utterances):
            yield from _join_in_order(copy, first.parent)
