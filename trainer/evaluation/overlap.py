"""Measure the overlap between a test set and a model's training data, and label windows as in or out of domain."""

from collections.abc import Sequence

from owsmith.models.model import Model
from owsmith.schemas.corpus import CorpusRecord
from owsmith.trainer.evaluation.bootstrap import Report
from owsmith.trainer.evaluation.scoring import ScoredWindow


def _trained_recordings(windows: Sequence[ScoredWindow]) -> set[tuple[int, str]]:
    """Return the corpus index and id of each recording with a window that the model was trained on."""
    return {(window.corpus_index, window.recording_id) for window in windows if window.is_trained_on}


def overlap_report(model: Model, windows: Sequence[ScoredWindow]) -> Report:
    """Count the windows that the model was trained on. The counts are None if it has no record of its training."""
    coverage = model.trained_on.coverage if model.corpora else None
    has_record = coverage is not None or len(model.trained_on.hashes) > 0
    return {
        "trained_on_windows": sum(window.is_trained_on for window in windows) if has_record else None,
        "trained_on_recordings": len(_trained_recordings(windows)) if has_record else None,
        "trained_on_coverage": None if coverage is None else round(coverage, 6),
    }


def label_domains(model: Model, corpora: Sequence[CorpusRecord], windows: Sequence[ScoredWindow]) -> dict[int, str]:
    """Return `in`, `out` or `unknown` for each window, by its index.

    A window is `in` if the model was trained on its corpus or its recording. It is `unknown` if the model's record of
    its training is missing or incomplete, or is only a sample that matches elsewhere in the window's corpus.
    """
    trained_corpora = {record.digest for record in model.corpora} | {record.path for record in model.corpora}
    trained_recordings = _trained_recordings(windows)
    overlapping_corpora = {corpus_index for corpus_index, _ in trained_recordings}
    coverage = model.trained_on.coverage
    domains = {}
    for window in windows:
        corpus = corpora[window.corpus_index]
        is_trained_corpus = corpus.digest in trained_corpora or corpus.path in trained_corpora
        if is_trained_corpus or (window.corpus_index, window.recording_id) in trained_recordings:
            domains[window.index] = "in"
        elif not model.corpora or coverage is None or (coverage < 1 and window.corpus_index in overlapping_corpora):
            domains[window.index] = "unknown"
        else:
            domains[window.index] = "out"
    return domains
