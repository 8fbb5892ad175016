"""Score each translated passage by how near its sentence embedding lies to its transcript's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owsmith.language.words import join_texts
from owsmith.models.scoring.line_model import Features, load_weights, weighted_sum, wrong_probabilities
from owsmith.models.scoring.sentence_encoder import SentenceEncoder
from owsmith.schemas.evidence import AlignedTranslation, Track

_TYPICAL_WRONG_SHARE = 0.05
# A track's means include this many typical passages, so that one of a few lines is not measured against itself.
_PRIOR_PASSAGES = 3
_TYPICAL_DECOY_SIMILARITY = 0.2
_LENGTH_SMOOTHING_CHARS = 5


class EmbeddedTexts(NamedTuple):
    """Texts and their sentence embeddings."""

    texts: Sequence[str]
    embeddings: np.ndarray


def translation_features(sources: EmbeddedTexts, targets: EmbeddedTexts) -> list[Features]:
    """Return the features of each pair of a track's passages. The track's other pairings are its decoys."""
    similarity = (sources.embeddings * targets.embeddings).sum(1)
    all_pairings = sources.embeddings @ targets.embeddings.sum(0) + targets.embeddings @ sources.embeddings.sum(0)
    prior = _PRIOR_PASSAGES * _TYPICAL_DECOY_SIMILARITY
    decoy_similarity = (all_pairings / 2 - similarity + prior) / (len(similarity) - 1 + _PRIOR_PASSAGES)
    source_lengths, target_lengths = (
        np.log([len(text) + _LENGTH_SMOOTHING_CHARS for text in side.texts]) for side in (sources, targets)
    )
    length_ratios = target_lengths - source_lengths
    length_mismatch = abs(length_ratios - np.median(length_ratios))
    return [
        dict(zip(("similarity", "decoy_similarity", "length_mismatch"), values, strict=True))
        for values in np.c_[similarity, decoy_similarity, length_mismatch].tolist()
    ]


def _scores(sources: EmbeddedTexts, targets: EmbeddedTexts) -> np.ndarray:
    weights = load_weights()["translation"].log_ratio
    log_ratios = np.array([weighted_sum(weights, each) for each in translation_features(sources, targets)])
    return 1 - wrong_probabilities(log_ratios, _TYPICAL_WRONG_SHARE)


def score_translations(
    translations: Sequence[AlignedTranslation], track: Track, encoder: SentenceEncoder
) -> list[AlignedTranslation]:
    """Return a track's translations, each with its score if the encoder knows both of its languages.

    An embedding is noisy. So a passage is compared with the mean of its transcript's and those of its translations
    into other languages that are likely to be right.
    """
    if not encoder.supports_language(track.subtitle_language or track.language):
        return list(translations)
    checked = [each for each in translations if encoder.supports_language(each.language)]
    sources = [join_texts(line.text for line in track.lines[each.first : each.end]) for each in checked]
    distinct = {text: row for row, text in enumerate(dict.fromkeys([*sources, *(each.text for each in checked)]))}
    embeddings = encoder.embed(list(distinct))
    source_embeddings = embeddings[[distinct[text] for text in sources]]
    target_embeddings = embeddings[[distinct[each.text] for each in checked]]

    def scores_against(references: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(checked))
        for language in {each.language for each in checked}:
            rows = [row for row, each in enumerate(checked) if each.language == language]
            scores[rows] = _scores(
                EmbeddedTexts([sources[row] for row in rows], references[rows]),
                EmbeddedTexts([checked[row].text for row in rows], target_embeddings[rows]),
            )
        return scores

    likely_right: dict[tuple[int, int], list[int]] = {}
    for row in np.flatnonzero(scores_against(source_embeddings) > 0.5).tolist():
        likely_right.setdefault((checked[row].first, checked[row].end), []).append(row)
    references = source_embeddings.copy()
    for row, each in enumerate(checked):
        others = [other for other in likely_right.get((each.first, each.end), ()) if other != row]
        references[row] = (references[row] + target_embeddings[others].sum(0)) / (1 + len(others))
    scores = dict(zip(checked, scores_against(references).round(4).tolist(), strict=True))
    return [each._replace(score=scores.get(each)) for each in translations]
