"""Judge each line by an adapted head that was not trained on it, since a head memorises its labels.

A line's fold goes by its words. So a language with one recording has folds too, and a copy shares its original's.
"""

from collections.abc import Sequence

import xxhash

from owsmith.language.words import split_words
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.aligner import Aligner, align_track_lines, frame_range
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.text.split_lines import CaptionLine

FOLDS = 2


def fold_of(text: str) -> int:
    """Return the fold of a line. The head with that index is not trained on it."""
    return xxhash.xxh3_64_intdigest("".join(split_words(text)).encode()) % FOLDS


def held_out_emissions(
    unadapted: Emissions,
    by_fold: Sequence[Emissions],
    lines: list[CaptionLine],
    language: str,
    vad: VadResult,
    model: UniversalCtc,
) -> Emissions:
    """Overwrite each line's frames in `unadapted` with those from the head of its own fold, and return the result.

    The first fold's emissions only find where the lines lie. A line that they skip is left to the unadapted head.
    """
    located = align_track_lines(lines, language, Aligner(by_fold[0], vad, model)).lines
    for caption, line in zip(lines, located, strict=True):
        if line.alignment:
            frames = slice(*frame_range(line.alignment.span, model))
            unadapted.set_frames(frames, by_fold[fold_of(caption.text)].frames(frames))
    return unadapted
