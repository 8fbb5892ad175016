"""Judge each line by an adapted head that was not trained on it, since a head memorises its labels.

A line's fold goes by its words. So a language with one recording has folds too, and a copy shares its original's.
"""

from collections.abc import Sequence

import xxhash

from owsmith.language.words import split_words
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.aligner import align_track_lines, frame_range
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.text.split_lines import CaptionLine

FOLDS = 2


def fold_of(text: str) -> int:
    """Return the fold of a line. The head with that index is not trained on it."""
    return xxhash.xxh3_64_intdigest("".join(split_words(text)).encode()) % FOLDS


def held_out_emissions(
    by_head: Sequence[Emissions], lines: list[CaptionLine], language: str, vad: VadResult, model: UniversalCtc
) -> Emissions:
    """Return emissions in which each line's frames come from the head of its own fold.

    The first head's emissions only find where the lines lie.
    """
    merged = Emissions(by_head[0].columns.copy(), by_head[0].costs.copy())
    for caption, line in zip(lines, align_track_lines(lines, language, by_head[0], vad, model).lines, strict=True):
        if line.alignment:
            frames = slice(*frame_range(line.alignment.span, model))
            merged.set_frames(frames, by_head[fold_of(caption.text)].frames(frames))
    return merged
