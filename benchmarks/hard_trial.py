"""Make a harder English trial in the form of ../shared/trial's: small slips, bad rooms, live captions, everyday voices.

`trial.py --suites hard` builds and scores it.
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

_SECONDS = 75  # of each reading
_LIVE_COLUMNS = 32


def _slip(words: list[str], video: Video, rng: random.Random) -> None:
    at, other = rng.randrange(len(words)), rng.choice(rng.choice(video.pool).split()).lower().strip(".,")
    words[at : at + 1] = rng.choice([[other], [other], [], [other, words[at]]])


def slips(video: Video, rng: random.Random, share: float = 0.25) -> None:
    """A word or two is wrong, left out or put in."""
    for cue in video.cues:
        if len(words := cue.text.split()) >= 4 and rng.random() < share:
            for _ in range(rng.choice([1, 1, 2])):
                _slip(words, video, rng)
            if (text := " ".join(words)) != cue.text:
                cue.text, cue.units = text, []


def careless(video: Video, rng: random.Random) -> None:
    make.wrong(video, rng, share=0.08)
    slips(video, rng, share=0.1)
    make.missing(video, rng, share=0.08)


def _add(video: Video, sound: np.ndarray, decibels_below: float) -> None:
    video.audio = video.audio + sound * (video.audio.std() / sound.std() * 10 ** (-decibels_below / 20))


def _filtered(samples: np.ndarray, response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    size = 1 << len(samples).bit_length()
    shaped = np.fft.irfft(np.fft.rfft(samples, size) * response(np.fft.rfftfreq(size, 1 / RATE)))[: len(samples)]
    return shaped * (samples.std() / shaped.std())


def _noise(rng: random.Random, length: int) -> np.ndarray:
    return np.random.default_rng(rng.randrange(2**32)).normal(size=length)


def hall(video: Video, rng: random.Random) -> None:
    """A far microphone, with half a second of echo, and a fan."""
    echo = np.append(1, _noise(rng, RATE // 2) * np.exp(-np.arange(RATE // 2) / 1200) * 0.05)
    video.audio = _filtered(video.audio, lambda hertz: np.fft.rfft(echo, 2 * len(hertz) - 2))
    _add(video, _filtered(_noise(rng, len(video.audio)), lambda hertz: (hertz + 50) ** -0.5), rng.uniform(6, 12))
    careless(video, rng)


def phone(video: Video, rng: random.Random) -> None:
    _add(video, _noise(rng, len(video.audio)), 15)
    video.audio = np.tanh(25 * _filtered(video.audio, lambda hertz: (hertz > 300) & (hertz < 3400))) / 15
    careless(video, rng)


def loud_music(video: Video, rng: random.Random) -> None:
    _add(video, make.music(rng, len(video.audio) / RATE), rng.uniform(1, 5))
    careless(video, rng)


def crowd(video: Video, rng: random.Random) -> None:
    """Right captions, over eight people who talk at once in other languages."""
    talk = [row for row in clip_rows() if row["language"] != "en"]
    voices = (np.concatenate([_read(row) for row in rng.sample(talk, 6)]) for _ in range(8))
    _add(video, sum(np.resize(voice, len(video.audio)) for voice in voices), rng.uniform(10, 15))


def _read(row: dict) -> np.ndarray:
    return make.read_audio(make.DATA / "speech" / row["path"])


def _splice(video: Video, start: float, end: float, sound: np.ndarray) -> None:
    """Put a sound in the place of a stretch that holds no word."""
    first, last = round(start * RATE), round(end * RATE)
    video.audio = np.concatenate([video.audio[:first], sound, video.audio[last:]])

    def moved(time: float) -> float:
        return time if time <= start else max(time, end) + (len(sound) - last + first) / RATE

    video.units = [unit._replace(core_start=moved(unit[0]), core_end=moved(unit[1])) for unit in video.units]
    video.cues = [replace(cue, start=moved(cue.start), end=moved(cue.end)) for cue in video.cues]


def _long_pauses(video: Video) -> list[tuple[float, float]]:
    """The last first, so that each can be changed without moving the next."""
    pauses = [(a.core_end + 0.3, b.core_start - 0.25) for a, b in pairwise(video.units)]
    return [(start, end) for start, end in reversed(pauses) if end - start > 0.1]


def effects(video: Video, rng: random.Random) -> None:
    """Right captions, with a sting of music or a burst of clapping in many a pause."""
    for start, _ in _long_pauses(video):
        if rng.random() < 0.5:
            sting = make.music(rng, rng.uniform(0.8, 3))
            claps = _noise(rng, len(sting)) * np.repeat(_noise(rng, len(sting) // 160 + 1) ** 2, 160)[: len(sting)]
            _splice(video, start, start, rng.choice([sting, claps / 40]) * np.hanning(len(sting)) ** 0.25)


def jump_cuts(video: Video, rng: random.Random) -> None:
    """An editor has cut the pauses out."""
    for start, end in _long_pauses(video):
        _splice(video, start - 0.1, end + 0.1, np.zeros(0))
    careless(video, rng)


def paragraphs(video: Video, rng: random.Random) -> None:
    """Three lines to a cue, so that a fault spoils only a part of it."""
    make.wrong(video, rng, share=0.1)
    slips(video, rng, share=0.1)
    groups = [video.cues[at : at + 3] for at in range(0, len(video.cues), 3)]
    video.cues = [
        Cue(cues[0].start, cues[-1].end, " ".join(cue.text for cue in cues), [at for cue in cues for at in cue.units])
        for cues in groups
    ]


def live(video: Video, rng: random.Random) -> None:
    """A stenographer's: in capitals, broken by width and not by sense, late by a varying time, with lines lost."""
    widths, lag, video.cues = np.cumsum([len(unit.text) + 1 for unit in video.units]), rng.uniform(2, 6), []
    for _, group in groupby(range(len(widths)), key=lambda at: widths[at] // _LIVE_COLUMNS):
        units, lag = list(group), min(max(lag + rng.uniform(-0.5, 0.5), 1), 8)
        start, end = video.units[units[0]].core_start + lag, video.units[units[-1]].core_end + lag
        video.cues.append(Cue(start, end, " ".join(video.units[at].text for at in units), units))
    make.missing(video, rng, share=0.06)


def recut(video: Video, rng: random.Random) -> None:
    """The captions are of another edit: they have a scene that was cut, and lack one that was put in."""
    at, gone = rng.randrange(2, len(video.cues) // 2), rng.randrange(len(video.cues) // 2, len(video.cues) - 4)
    began, cues = video.cues[at].start, video.cues[:gone] + video.cues[gone + 3 :]
    scene = [Cue(began + 3 * number, began + 3 * number + 3, rng.choice(video.pool), []) for number in range(6)]
    video.cues = cues[:at] + scene + [replace(cue, start=cue.start + 18, end=cue.end + 18) for cue in cues[at:]]


_ON_READINGS = [slips, hall, phone, loud_music, crowd, effects, jump_cuts, paragraphs, live, recut]


def _opening(clips: list[dict]) -> list[dict]:
    return clips[: 1 + int(np.searchsorted(np.cumsum([clip["duration"] for clip in clips]), _SECONDS))]


def unscripted(grid: Path, rng: random.Random) -> Video:
    """Word for word, with each um but no cough. The file is Praat's short form, and its first tier has the words."""
    tier = grid.read_text().split('"IntervalTier"')[1]
    words = [(float(a), float(b), word) for a, b, word in re.findall(r'([\d.]+)\n([\d.]+)\n"\[?(\w.*?)]?"', tier)]
    clip = {
        "path": f"../spontaneous/{grid.stem}.opus",
        "text": " ".join(word for *_, word in words),
        "word_times": [(start, end) for start, end, _ in words],
    }
    return replace(make.assemble([clip | {"language": "en", "speaker": grid.stem}], rng), condition="unscripted")


def suite(rng: random.Random) -> Iterator[Video]:
    sets: dict[str, dict[str, list[dict]]] = defaultdict(partial(defaultdict, list))
    for row in (row for row in clip_rows() if row["language"] == "en"):
        sets[row["set"]][row["group"]].append(row)
    chapters = [clips for clips in sets["librispeech-dev-clean"].values() if len(clips) >= 12]
    rng.shuffle(chapters)
    pool = [cue.text for clips in chapters[-4:] for clip in clips for cue in make.lines_of(clip, 0, 0, rng)]

    def video_of(clips: list[dict], condition: str, fault: make.Fault) -> Video:
        fault(video := replace(make.assemble(clips, rng), pool=pool, condition=condition), rng)
        return video

    for clips, fault in zip(chapters, 2 * _ON_READINGS, strict=False):
        yield video_of(_opening(clips), fault.__name__, fault)
    for clips in rng.sample(list(sets["librispeech-test-other"].values()), 3):
        yield video_of(clips, "hard_readers", careless)
    voices = rng.sample(everyone := sets["commonvoice"]["cv-en"], len(everyone))
    for part in range(4):
        yield video_of(voices[part::4], "accents", make.unchanged)
    yield from (unscripted(grid, rng) for grid in sorted((make.DATA / "spontaneous").glob("*.TextGrid")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()
    make.write(suite(rng := random.Random(arguments.seed)), arguments.out, rng)
