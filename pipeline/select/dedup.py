"""Find speech that is in the corpus twice.

MinHash of each passage's shingles, in bands of one row, proposes pairs of recordings; so an excerpt or a shared
intro is found as readily as a whole copy. Each pair is then checked word by word: the same words at the same
pace are the same audio, and the same words at another pace are another reading.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from datasketch import MinHash
from numpy.lib.stride_tricks import sliding_window_view

from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.select.shingles import Shingler
from owsmith.schemas.reasons import Reason
from owsmith.schemas.units import Seconds

SHINGLE_WORDS = 5
PASSAGE_WORDS = 8
_BANDS = 3
_LEADERS = 256  # of a bucket's members, only the best are compared with the rest, so a hot one costs linear time
_COPY_VOTE, _READING_VOTE = 2, 1
VOTES_NEEDED = 3  # a common phrase puts two recordings in one bucket, but seldom in several
MAX_RIVALS = 200

_JITTER: Seconds = 0.05  # between two encodings of one audio, a word's times move by a frame or two
_IN_STEP = 0.75
_MAX_OCCURRENCES = 4
_NEIGHBOURHOOD = 60  # words round a matching run in which the two tracks may be worded a little differently


class Member(NamedTuple):
    """A passage in a bucket. The lowest in this order is the one that stays."""

    negative_worth: float
    recording_id: str
    position: int
    pace: tuple[int, ...]  # when each word of the shingle starts, in centiseconds after the first


@dataclass(frozen=True)
class _Speech:
    """The words of a recording's kept lines."""

    shingler: Shingler
    times: np.ndarray  # each word's start and end
    lines: np.ndarray  # each word's line

    @classmethod
    def of(cls, selection: Selection) -> "_Speech":
        placed = {index: line.placement for index, line in selection.kept_lines().items() if line.placement}
        words = [(index, word) for index, placement in placed.items() for word in placement.words]
        times = np.array([word[1:] for _, word in words], float).reshape(-1, 2)
        return cls(Shingler([word.text for _, word in words]), times, np.array([index for index, _ in words], int))

    def passages(self) -> Iterator[tuple[int, int]]:
        """Whole lines, so that two copies of one track have the same passages wherever they start."""
        start, weights = 0, self.shingler.weights
        for end in [*(np.flatnonzero(np.diff(self.lines)) + 1).tolist(), len(self.lines)]:
            if weights[end] - weights[start] >= PASSAGE_WORDS or end == len(self.lines):
                yield start, end
                start = end


def bucket_entries(selection: Selection) -> list[tuple[int, Member]]:
    speech, worth, entries = _Speech.of(selection), selection.worth, []
    hashes, ends = speech.shingler.shingles(SHINGLE_WORDS)
    empty = MinHash(num_perm=_BANDS, hashfunc=int, scheme="affine64")
    for start, end in speech.passages():
        within = range(start, int(np.searchsorted(ends, end, side="right")))
        # A sketch for each shingle, and not one for all, tells which shingle is a band's minimum.
        sketches = []
        for position in within:
            sketch = empty.copy()
            sketch.update(hashes[position])
            sketches.append(sketch.hashvalues)
        for band, column in enumerate(np.transpose(sketches)):
            position = within[column.argmin()]
            onsets = speech.times[position : position + SHINGLE_WORDS, 0]
            pace = tuple(np.rint(100 * (onsets[1:] - onsets[0])).astype(int).tolist())
            entries.append(((int(column.min()) >> 3) * 4 + band, Member(-worth, selection.id, position, pace)))
    return entries


def same_pace(paces: np.ndarray, pace: tuple[int, ...]) -> np.ndarray:
    """Whether all words but one keep step."""
    steps = np.sort(np.pad(paces - pace, ((0, 0), (1, 0))), axis=1)
    return np.minimum(steps[:, -2] - steps[:, 0], steps[:, -1] - steps[:, 1]) <= 100 * _JITTER + 1


def votes(members: Iterable[Member], max_readings: int) -> Iterator[tuple[tuple[str, str], int]]:
    """Votes for pairs of a recording and a better one that may hold the same speech. `members` is read twice."""
    leaders = heapq.nsmallest(_LEADERS, members)
    if len(leaders) < 2:
        return
    paces = np.array([leader.pace for leader in leaders])
    readings: dict[str, int] = {}
    for rank, leader in enumerate(leaders):
        if len(readings) < max_readings and not same_pace(paces[:rank], leader.pace).any():
            readings.setdefault(leader.recording_id, rank)
    for member in members:
        # Two, because the best copy may lack a line that the next one has.
        for rank in np.flatnonzero(same_pace(paces, member.pace))[:2]:
            if leaders[rank] < member:
                yield (member.recording_id, leaders[rank].recording_id), _COPY_VOTE
        if len(readings) == max_readings and member.recording_id not in readings:
            yield from (
                ((member.recording_id, rival), _READING_VOTE)
                for rival, rank in readings.items()
                if leaders[rank] < member
            )


def _shared_runs(own: _Speech, rival: _Speech) -> Iterator[tuple[slice, slice]]:
    """The longest runs of words that the two have in common. Within one recording, the rival run is the earlier."""
    places = defaultdict(list)
    for place, shingle in enumerate(rival.shingler.shingles(SHINGLE_WORDS)[0].tolist()):
        places[shingle].append(place)
    hashes, ends = own.shingler.shingles(SHINGLE_WORDS)
    open_runs: dict[int, int] = {}  # where each starts, by its shift
    for position, shingle in enumerate([*hashes.tolist(), None]):
        found = places.get(shingle, [])[:_MAX_OCCURRENCES]
        shifts = [place - position for place in found if own is not rival or place <= position - PASSAGE_WORDS]
        for shift, start in open_runs.items():
            if shift not in shifts:
                end = int(ends[position - 1])
                yield slice(start, end), slice(start + shift, end + shift)
        open_runs = {shift: open_runs.get(shift, position) for shift in shifts}


def _keeps_step(offsets: np.ndarray) -> bool:
    """Judged a few words at a time, since a re-upload may have had pauses cut out."""
    stretches = sliding_window_view(offsets.ravel(), min(offsets.size, 2 * PASSAGE_WORDS))
    near = np.abs(stretches - np.median(stretches, axis=1, keepdims=True)) <= _JITTER
    return bool((near.mean(axis=1) >= _IN_STEP).mean() >= 0.5)


def _said_at(own: _Speech, rival: _Speech, words: slice, offset: Seconds) -> np.ndarray:
    """Which of some words the rival says at the same moment."""
    indices = np.arange(len(own.lines))[words]
    moments = own.times[indices, 0] + offset
    nearby = (np.searchsorted(rival.times[:, 0], moments)[:, None] + (-2, -1, 0, 1)).clip(0, len(rival.lines) - 1)
    same = rival.shingler.words[nearby] == own.shingler.words[indices, None]
    return indices[(same & (np.abs(rival.times[nearby, 0] - moments[:, None]) <= 2 * _JITTER)).any(axis=1)]


def _compare(own: _Speech, rival: _Speech) -> tuple[set[int], set[int]]:
    """The lines that are the rival's audio, and those that are only its words."""
    copied, read = np.zeros((2, len(own.lines)), bool)
    for words, rival_words in _shared_runs(own, rival):
        weight = own.shingler.weights[words.stop] - own.shingler.weights[words.start]
        whole = words.stop - words.start in (len(own.lines), len(rival.lines))
        if weight < PASSAGE_WORDS and not whole:
            continue
        offsets = rival.times[rival_words] - own.times[words]
        if _keeps_step(offsets):
            copied[words] = True
            around = slice(max(words.start - _NEIGHBOURHOOD, 0), words.stop + _NEIGHBOURHOOD)
            copied[_said_at(own, rival, around, float(np.median(offsets)))] = True
        else:
            read[words] = True
    sizes = np.bincount(own.lines)
    copies, readings = (np.bincount(own.lines, marks, len(sizes)) for marks in (copied, read))
    return (
        set(np.flatnonzero((copies > 0) & (copies >= np.minimum(sizes / 2, 3))).tolist()),
        set(np.flatnonzero(readings > 0.8 * sizes).tolist()),
    )


def drop_duplicates(contest: tuple[Selection, list[Selection]], max_readings: int) -> Selection:
    """Drop a recording's lines that one of its better rivals has too, or that enough of them read aloud."""
    selection, rivals = contest
    if not rivals:
        return selection
    own, duplicate_of, readings = _Speech.of(selection), dict[int, str](), Counter[int]()
    for rival in sorted(rivals, key=lambda each: (-each.worth, each.id)):
        copied, read = _compare(own, own if rival.id == selection.id else _Speech.of(rival))
        duplicate_of = dict.fromkeys(copied, rival.id) | duplicate_of
        readings.update(read)
    repeated = {line: Reason.REPEATED_TEXT for line, count in readings.items() if count >= max_readings}
    splits = {rival.id: split for rival in rivals if (split := rival.measured.recording.split)}
    selection = selection.dropping(repeated | dict.fromkeys(duplicate_of, Reason.DUPLICATE))
    return replace(selection, duplicate_of=duplicate_of, rival_splits=splits)
