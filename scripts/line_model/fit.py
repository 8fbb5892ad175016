"""Fit the line model's weights on built trials, and those for translations on subtitles in several languages.

Each trial is a folder with `truth.json` and the evidence of a build of it. docs/filtering.md has the commands.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from truth import error_share

import owsmith
from owsmith.models.scoring.line_model import WEIGHTS_FILE, Features, Weights
from owsmith.pipeline.evidence import read_evidence
from owsmith.pipeline.filter.judge import label_group
from owsmith.pipeline.filter.rules import TrackRules, is_unrelated
from owsmith.pipeline.measure.line_features import TrackNorms, line_features
from owsmith.pipeline.measure.meaning import EmbeddedTexts, translation_features
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.clean import clean_text
from owsmith.schemas.evidence import Evidence, Track

_NAMED = ["log_worst_cost", "log_gap_cost", "log_usual_worst_cost", "log_local_edits"]
_UNIVERSAL = ["log_word_cost_per_letter", "gap_cost", "log_usual_worst_cost", "log_local_edits"]
_MACHINE = ["log_total_cost", "log_letters", "char_error", "log_unknown_words"]
_FEATURES = {
    "named": [*_NAMED, "log_cost_per_letter"],
    "universal": [*_UNIVERSAL, "log_letters"],
    "universal_whole_word": [*_NAMED, "log_letters"],
    "named_whisper": [*_NAMED, "log_joint_cost", "log_dispute", "rival"],
    "universal_whisper": [
        *_UNIVERSAL,
        "log_total_cost",
        "log_joint_cost_per_letter",
        "log_dispute",
        "log_usual_surprisal",
    ],
    "whisper": ["log_dispute", "log_surprisal"],
    "named_machine": [*_MACHINE, "log_unknown_hypothesis"],
    "universal_machine": [*_MACHINE, "is_english"],
    "translation": ["similarity", "decoy_similarity", "length_mismatch"],
}
_CLEARED = "cleared"  # stands for the lines that the universal aligner alone cleared
_SIZE_FEATURES = ["log_total_cost"]
_MAX_ERROR_SHARE = 0.5  # more is mostly a number that is written in digits
_RIDGE = 0.3
_NEWTON_STEPS = 40
_DECOY_SHIFTS = (3, 7, 11)  # a subtitle is paired with the ones this many cues later
_SAME_CUE_SECONDS = 0.3


class Example(NamedTuple):
    features: Features
    is_wrong: bool
    wrong_letters: float | None = None  # None for a decoy


def _track_examples(track: Track, video: dict) -> Iterator[tuple[str, Example]]:
    """Yield each line and decoy that the rules pass, under each set of weights whose features it has."""
    rules, norms = TrackRules.of(track, owsmith.load_recipe().translations), TrackNorms.of(track.lines)
    for line in track.lines:
        if not line.alignment or rules.verdict(line, line.alignment).reason:
            continue
        cases = []
        if (share := error_share(line.text, line.alignment.span, video)) is not None:
            cases.append(
                (line.alignment, line.whisper_scores, share > 0, min(share, _MAX_ERROR_SHARE) * line.alignment.letters)
            )
        if line.decoy and not track.automatic and not is_unrelated(*line.decoy, line.audio_lid):
            cases.append((*line.decoy, True, None))
        for alignment, scores, *truth in cases:
            name, features = line_features(alignment, rules.informative(scores), norms, label_group(line, track))
            names = {name, *name.split("_")} if name.endswith("whisper") else {name}
            yield from ((each, Example(features, *truth)) for each in names)
            if name == "universal" and not line.audio_lid:
                yield _CLEARED, Example(features, *truth)


def _line_examples(trial: Path, evidence_folder: str) -> Iterator[tuple[str, Example]]:
    truth = json.loads((trial / "truth.json").read_bytes())
    for path in sorted((trial / evidence_folder).glob("??/*.json.gz")):
        evidence = read_evidence(str(path))
        if isinstance(evidence, Evidence) and not evidence.captions.subtitle_language:
            yield from _track_examples(evidence.captions, truth[evidence.recording_id])


def _translation_examples(folder: Path) -> Iterator[Example]:
    """Yield the cues that a film's subtitles in two languages share, rightly and wrongly paired."""
    encoder = Models(owsmith.load_recipe().measure).sentence_encoder()
    tracks = [owsmith.read_captions(path).cues for path in sorted(folder.iterdir())]
    for source_cues, target_cues in pairwise([*tracks, tracks[0]]):
        pairs = [
            (clean_text(source.text).text, clean_text(target.text).text)
            for source in source_cues
            for target in target_cues
            if np.allclose(source.span, target.span, rtol=0, atol=_SAME_CUE_SECONDS)
        ]
        sources, targets = (
            EmbeddedTexts(texts, encoder.embed(texts)) for texts in zip(*filter(all, pairs), strict=True)
        )
        for shift in (0, *_DECOY_SHIFTS):
            shifted = EmbeddedTexts(np.roll(targets.texts, shift).tolist(), np.roll(targets.embeddings, shift, 0))
            yield from (Example(each, bool(shift)) for each in translation_features(sources, shifted))


def _matrix(examples: list[Example], names: list[str]) -> np.ndarray:
    return np.array([[1.0, *(example.features[name] for name in names)] for example in examples])


def _named(names: list[str], weights: np.ndarray) -> dict[str, float]:
    return dict(zip(["bias", *names], weights.round(3).tolist(), strict=True))


def _fit_glm(inputs: np.ndarray, targets: np.ndarray, is_count: bool) -> np.ndarray:
    """Fit a Poisson regression of counts, or else a logistic one, by Newton's method with a ridge penalty."""
    weights, ridge = np.zeros(inputs.shape[1]), np.diag([0.0] + [_RIDGE] * (inputs.shape[1] - 1))
    weights[0] = np.log(targets.mean())
    for _ in range(_NEWTON_STEPS):
        means = np.exp(inputs @ weights) if is_count else 1 / (1 + np.exp(-inputs @ weights))
        variances = means if is_count else means * (1 - means)
        gradient = inputs.T @ (means - targets) + ridge @ weights
        weights -= np.linalg.solve((inputs.T * variances) @ inputs + ridge, gradient)
    return weights


def _fit_weights(examples: list[Example], names: list[str], cleared: list[Example]) -> Weights:
    """Fit whether a line is wrong, and how many of a wrong line's letters are.

    `cleared` are the lines that never got these measurements. They count only in the prior.
    """
    is_wrong = np.array([example.is_wrong for example in examples], float)
    log_ratio = _fit_glm(_matrix(examples, names), is_wrong, is_count=False)
    prior = np.mean([example.is_wrong for example in (*examples, *cleared)])
    log_ratio[0] -= np.log(prior / (1 - prior))  # without the prior odds, it is a likelihood ratio
    if not (wrong := [example for example in examples if example.wrong_letters]):
        return Weights(_named(names, log_ratio))
    size_names = names if "log_unknown_words" in names else _SIZE_FEATURES  # only recognisers give examples enough
    sizes = _fit_glm(_matrix(wrong, size_names), np.array([example.wrong_letters for example in wrong]), is_count=True)
    return Weights(_named(names, log_ratio), _named(size_names, sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path, nargs="+")
    parser.add_argument("--subtitles", type=Path, help="a folder with one film's subtitles in several languages")
    parser.add_argument("--evidence", default="corpus/evidence", help="where each trial has its evidence")
    parser.add_argument("--only", nargs="+", choices=_FEATURES, help="fit these weights, and keep the others")
    arguments = parser.parse_args()
    by_name = defaultdict(list)
    for trial in arguments.trials:
        for name, example in _line_examples(trial, arguments.evidence):
            by_name[name].append(example)
    if "universal" in by_name:
        by_name["universal_whole_word"] = by_name["universal"]
    if arguments.subtitles:
        by_name["translation"] = list(_translation_examples(arguments.subtitles))
    fitted = json.loads(WEIGHTS_FILE.read_bytes())
    cleared = by_name.pop(_CLEARED, [])
    for name in arguments.only or sorted(by_name):
        examples = by_name[name]
        print(f"{name}: {len(examples)} examples, {sum(example.is_wrong for example in examples)} of them wrong")
        fitted[name] = _fit_weights(examples, _FEATURES[name], cleared if name == "universal_whisper" else [])
    WEIGHTS_FILE.write_bytes(msgspec.json.format(msgspec.json.encode(fitted, order="sorted")) + b"\n")
