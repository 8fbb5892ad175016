"""Generate a harder English suite in ../shared/trial's format: word errors, noise, live captions and accents.

`trial.py --suites hard babble` builds and scores it, and a suite of background talk.
"""

import argparse
import random
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from speech import clip_rows
from timing import SHARED

sys.path.insert(0, str(SHARED / "trial"))
import make
from make import RATE, Cue, Video

_READING_SECONDS = 75
_LIVE_COLUMNS = 32


def _slip(words: list[str], video: Video, rng: random.Random) -> None:
    """Substitute, delete or insert one word, in place."""
    index, other = rng.randrange(len(words)), rng.choice(rng.choice(video.pool).split()).lower().strip(".,")
    words[index : index + 1] = rng.choice([[other], [other], [], [other, words[index]]])


def slips(video: Video, rng: random.Random, share: float = 0.25, counts: tuple[int, ...] = (1, 1, 2)) -> None:
    """Substitute, delete or insert a word or two in a share of the cues."""
    for cue in video.cues:
        if len(words := cue.text.split()) >= 4 and rng.random() < share:
            for _ in range(rng.choice(counts)):
                _slip(words, video, rng)
            if (text := " ".join(words)) != cue.text:
                cue.text, cue.units = text, []


def careless(video: Video, rng: random.Random) -> None:
    """Add a few wrong lines, word errors and missing lines."""
    make.wrong(video, rng, share=0.08)
    slips(video, rng, share=0.1)
    make.missing(video, rng, share=0.08)


def _add(video: Video, noise: np.ndarray, snr_db: float) -> None:
    """Mix `noise` into the video's audio at a signal-to-noise ratio."""
    video.audio = video.audio + noise * (video.audio.std() / noise.std() * 10 ** (-snr_db / 20))


def _filtered(samples: np.ndarray, response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Filter audio by a frequency response, keeping its level."""
    size = 1 << len(samples).bit_length()
    shaped = np.fft.irfft(np.fft.rfft(samples, size) * response(np.fft.rfftfreq(size, 1 / RATE)))[: len(samples)]
    return shaped * (samples.std() / shaped.std())


def _noise(rng: random.Random, length: int) -> np.ndarray:
    return np.random.default_rng(rng.randrange(2**32)).normal(size=length)


def hall(video: Video, rng: random.Random) -> None:
    """Simulate a far-field microphone with half a second of reverberation and fan noise, and add caption errors."""
    impulse_response = np.append(1, _noise(rng, RATE // 2) * np.exp(-np.arange(RATE // 2) / 1200) * 0.05)
    video.audio = _filtered(video.audio, lambda hertz: np.fft.rfft(impulse_response, 2 * len(hertz) - 2))
    _add(video, _filtered(_noise(rng, len(video.audio)), lambda hertz: (hertz + 50) ** -0.5), rng.uniform(6, 12))
    careless(video, rng)


def phone(video: Video, rng: random.Random) -> None:
    """Simulate a noisy, clipped telephone channel, and add caption errors."""
    _add(video, _noise(rng, len(video.audio)), 15)
    video.audio = np.tanh(25 * _filtered(video.audio, lambda hertz: (hertz > 300) & (hertz < 3400))) / 15
    careless(video, rng)


def loud_music(video: Video, rng: random.Random) -> None:
    """Mix in music at 1 to 5 dB below the speech, and add caption errors."""
    _add(video, make.music(rng, len(video.audio) / RATE), rng.uniform(1, 5))
    careless(video, rng)


def _babble(video: Video, voice_count: int, rng: random.Random) -> np.ndarray:
    """Return voices in other languages than English that talk at once, for as long as the video."""
    talk = [row for row in clip_rows() if row["language"] != "en"]
    voices = (np.concatenate([_read(row) for row in rng.sample(talk, 6)]) for _ in range(voice_count))
    return sum(np.resize(voice, len(video.audio)) for voice in voices)


def crowd(video: Video, rng: random.Random) -> None:
    """Mix in the babble of eight voices. The captions stay correct."""
    _add(video, _babble(video, 8, rng), rng.uniform(10, 15))


def _read(row: dict) -> np.ndarray:
    return make.read_audio(make.DATA / "speech" / row["path"])


def _splice(video: Video, start: float, end: float, samples: np.ndarray) -> None:
    """Replace a stretch that holds no word with `samples`, and shift the later word and cue times."""
    first, last = round(start * RATE), round(end * RATE)
    video.audio = np.concatenate([video.audio[:first], samples, video.audio[last:]])

    def moved(time: float) -> float:
        return time if time <= start else max(time, end) + (len(samples) - last + first) / RATE

    video.units = [unit._replace(core_start=moved(unit[0]), core_end=moved(unit[1])) for unit in video.units]
    video.cues = [replace(cue, start=moved(cue.start), end=moved(cue.end)) for cue in video.cues]


def _long_pauses(video: Video) -> list[tuple[float, float]]:
    """Return the long pauses, last first, so that editing one does not move those still to come."""
    pauses = [(a.core_end + 0.3, b.core_start - 0.25) for a, b in pairwise(video.units)]
    return [(start, end) for start, end in reversed(pauses) if end - start > 0.1]


def effects(video: Video, rng: random.Random) -> None:
    """Insert a music sting or applause into about half of the long pauses. The captions stay correct."""
    for start, _ in _long_pauses(video):
        if rng.random() < 0.5:
            sting = make.music(rng, rng.uniform(0.8, 3))
            claps = _noise(rng, len(sting)) * np.repeat(_noise(rng, len(sting) // 160 + 1) ** 2, 160)[: len(sting)]
            _splice(video, start, start, rng.choice([sting, claps / 40]) * np.hanning(len(sting)) ** 0.25)


def jump_cuts(video: Video, rng: random.Random) -> None:
    """Cut out the long pauses, as a video editor would, and add caption errors."""
    for start, end in _long_pauses(video):
        _splice(video, start - 0.1, end + 0.1, np.zeros(0))
    careless(video, rng)


def paragraphs(video: Video, rng: random.Random) -> None:
    """Join the lines three to a cue, so that an error spoils only a part of a cue."""
    make.wrong(video, rng, share=0.1)
    slips(video, rng, share=0.1)
    groups = [video.cues[index : index + 3] for index in range(0, len(video.cues), 3)]
    video.cues = [
        Cue(
            cues[0].start,
            cues[-1].end,
            " ".join(cue.text for cue in cues),
            [index for cue in cues for index in cue.units],
        )
        for cues in groups
    ]


def live(video: Video, rng: random.Random) -> None:
    """Imitate live captions: in capitals, broken by width, late by a varying time, and with lines lost."""
    widths, lag, video.cues = np.cumsum([len(unit.text) + 1 for unit in video.units]), rng.uniform(2, 6), []
    for _, group in groupby(range(len(widths)), key=lambda index: widths[index] // _LIVE_COLUMNS):
        units, lag = list(group), min(max(lag + rng.uniform(-0.5, 0.5), 1), 8)
        start, end = video.units[units[0]].core_start + lag, video.units[units[-1]].core_end + lag
        video.cues.append(Cue(start, end, " ".join(video.units[index].text for index in units), units))
    make.missing(video, rng, share=0.06)


def recut(video: Video, rng: random.Random) -> None:
    """Imitate the captions of another edit: they have a scene that was cut, and lack one that was added."""
    index, first_missing = (
        rng.randrange(2, len(video.cues) // 2),
        rng.randrange(len(video.cues) // 2, len(video.cues) - 4),
    )
    began, cues = video.cues[index].start, video.cues[:first_missing] + video.cues[first_missing + 3 :]
    scene = [Cue(began + 3 * number, began + 3 * number + 3, rng.choice(video.pool), []) for number in range(6)]
    video.cues = cues[:index] + scene + [replace(cue, start=cue.start + 18, end=cue.end + 18) for cue in cues[index:]]


_FAULTS = [slips, hall, phone, loud_music, crowd, effects, jump_cuts, paragraphs, live, recut]


def _opening(clips: list[dict]) -> list[dict]:
    """Return the first clips of a chapter, enough to last `_READING_SECONDS`."""
    return clips[: 1 + int(np.searchsorted(np.cumsum([clip["duration"] for clip in clips]), _READING_SECONDS))]


def unscripted(grid: Path, rng: random.Random) -> Video:
    """Return spontaneous speech with verbatim captions, which have each um but no cough.

    `grid` is a TextGrid in Praat's short format, whose first tier has the words.
    """
    tier = grid.read_text().split('"IntervalTier"')[1]
    words = [(float(a), float(b), word) for a, b, word in re.findall(r'([\d.]+)\n([\d.]+)\n"\[?(\w.*?)]?"', tier)]
    clip = {
        "path": f"../spontaneous/{grid.stem}.opus",
        "text": " ".join(word for *_, word in words),
        "word_times": [(start, end) for start, end, _ in words],
    }
    return replace(make.assemble([clip | {"language": "en", "speaker": grid.stem}], rng), condition="unscripted")


def suite(rng: random.Random) -> Iterator[Video]:
    """Yield two chapters with each fault, then hard readers, Common Voice's accents and spontaneous speech."""
    sets: dict[str, dict[str, list[dict]]] = defaultdict(partial(defaultdict, list))
    for row in (row for row in clip_rows() if row["language"] == "en"):
        sets[row["set"]][row["group"]].append(row)
    chapters = [clips for clips in sets["librispeech-dev-clean"].values() if len(clips) >= 12]
    rng.shuffle(chapters)
    pool = [cue.text for clips in chapters[-4:] for clip in clips for cue in make.lines_of(clip, 0, 0, rng)]

    def video_of(clips: list[dict], condition: str, fault: make.Fault) -> Video:
        fault(video := replace(make.assemble(clips, rng), pool=pool, condition=condition), rng)
        return video

    for clips, fault in zip(chapters, 2 * _FAULTS, strict=False):
        yield video_of(_opening(clips), fault.__name__, fault)
    for clips in rng.sample(list(sets["librispeech-test-other"].values()), 3):
        yield video_of(clips, "hard_readers", careless)
    voices = rng.sample(everyone := sets["commonvoice"]["cv-en"], len(everyone))
    for part in range(4):
        yield video_of(voices[part::4], "accents", make.unchanged)
    yield from (unscripted(grid, rng) for grid in sorted((make.DATA / "spontaneous").glob("*.TextGrid")))


def babble_suite(rng: random.Random) -> Iterator[Video]:
    """Yield English chapters under five other voices that are together 8 dB down. Half have caption errors."""
    chapters = list(make.load_groups(True, rng).values())
    pool = [cue.text for clips in chapters[-4:] for clip in clips for cue in make.lines_of(clip, 0, 0, rng)]
    for clips, fault in zip(chapters, 5 * [make.unchanged, careless], strict=False):
        video = replace(make.assemble(_opening(clips), rng), pool=pool, condition=fault.__name__)
        _add(video, _babble(video, 5, rng), 8)
        fault(video, rng)
        yield video


def one_word_suite(rng: random.Random) -> Iterator[Video]:
    """Yield English chapters in which a quarter of the lines have one word replaced, dropped or added."""
    chapters = list(make.load_groups(True, rng).values())
    pool = [cue.text for clips in chapters[-4:] for clip in clips for cue in make.lines_of(clip, 0, 0, rng)]
    for clips in chapters[:12]:
        video = replace(make.assemble(_opening(clips), rng), pool=pool, condition="one_word")
        slips(video, rng, counts=(1,))
        yield video


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    suites = {"hard": suite, "babble": babble_suite, "one_word": one_word_suite}
    parser.add_argument("--suite", choices=suites, default="hard")
    arguments = parser.parse_args()
    make.write(suites[arguments.suite](rng := random.Random(arguments.seed)), arguments.out, rng)
