"""Measure an aligner alone, on real speech: its character error rate by language, and the error of its word starts."""

import argparse
import re
import sys
from pathlib import Path
from statistics import mean, median

import numpy as np
from rapidfuzz.distance import Levenshtein
from timing import SHARED, hardware

from owsmith.io.audio import decode
from owsmith.io.config import load_recipe
from owsmith.language.codes import UNDETERMINED
from owsmith.language.words import split_words
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.acoustic_model import compute_emissions
from owsmith.pipeline.align.aligner import Aligner, align_track_lines, alphabet_of
from owsmith.pipeline.align.emissions import Emissions, GreedyHypothesis
from owsmith.pipeline.align.spoken_line import SpokenLine
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.split_lines import CaptionLine

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts/aligner"))
from clips import Clip, read_clips

_FOLDERS = {"commonvoice": "speech", "dialogue": "dialogue", "world": "world"}
_TEXTGRID_INTERVAL = re.compile(r'([\d.]+)\s+[\d.]+\s+"(.*)"')


def char_error_rate(clips: list[Clip], models: Models, is_told: bool) -> float:
    """Return the error rate of the greedy hypothesis in the letters that a build compares, which have no spaces."""
    model = models.aligner(clips[0].language if is_told else UNDETERMINED)
    alphabet = alphabet_of(model)
    edits = letters = 0
    for clip in clips:
        emissions = Emissions.from_log_probabilities(model.log_probabilities(clip.samples))
        hypothesis = alphabet.decode(
            GreedyHypothesis.from_emissions(emissions, model.blank, alphabet.letter_of_column).letters
        )
        line = SpokenLine.from_label(clip.text, clip.language, alphabet).with_closest_readings(hypothesis)
        edits += Levenshtein.distance(line.letters, hypothesis)
        letters += len(line.letters)
    return edits / letters


def word_start_errors(textgrid: Path, models: Models) -> list[float]:
    """Align a TextGrid's words as one untimed line, and return the seconds by which each starts after its interval."""
    word_tier = textgrid.read_text().split('"IntervalTier"')[1]
    intervals = [
        (float(start), word) for start, word in _TEXTGRID_INTERVAL.findall(word_tier) if len(split_words(word)) == 1
    ]
    text, model = " ".join(word for _, word in intervals), models.aligner("eng")
    with decode(str(textgrid.with_suffix(".opus"))) as audio:
        vad = VadResult.from_audio(audio, models.vad_model())
        emissions = compute_emissions(audio, vad, model, "eng")
    (line,) = align_track_lines([CaptionLine(text, text, text, None)], "eng", Aligner(emissions, vad, model)).lines
    return [word.start - start for word, (start, _) in zip(line.alignment.words, intervals, strict=True)]


def report_set(name: str, models: Models, limit: int, is_told: bool) -> None:
    """Print the character error rate of each language of a set, on evenly spaced clips."""
    by_language = read_clips(SHARED / "data" / _FOLDERS[name], lambda row: row.get("set", name) == name)
    rates = {}
    for language, clips in by_language.items():
        rates[language] = char_error_rate(clips[:: max(len(clips) // limit, 1)][:limit], models, is_told)
    ranked = ", ".join(f"{language} {rates[language]:.0%}" for language in sorted(rates, key=rates.__getitem__))
    print(f"{name}: mean CER {mean(rates.values()):.1%}; {ranked}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aligner", default="owsmith:universal", help="a model that writes letters")
    parser.add_argument("--sets", nargs="*", choices=_FOLDERS, default=["commonvoice", "dialogue"])
    parser.add_argument("--limit", type=int, default=25, help="clips for each language")
    parser.add_argument("--no-language", action="store_true", help="do not tell the aligner the language")
    arguments = parser.parse_args()
    print(hardware())
    named_models = Models(load_recipe().changed(measure={"aligner": arguments.aligner}).measure)
    for set_name in arguments.sets:
        report_set(set_name, named_models, arguments.limit, not arguments.no_language)
    textgrids = sorted((SHARED / "data/spontaneous").glob("*.TextGrid"))
    errors = [error for textgrid in textgrids for error in word_start_errors(textgrid, named_models)]
    middle, ninetieth = 1000 * np.quantile(np.abs(errors), (0.5, 0.9))
    print(
        f"{len(errors)} word starts: a median of {middle:.1f} ms from the TextGrids, {ninetieth:.0f} ms at the 90th "
        f"percentile; {1000 * median(errors):+.0f} ms of bias"
    )
