"""Reduce each ledger part to a mergeable summary that holds all that the report needs.

A summary does not grow with the number of lines.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from owsmith.pipeline.audit.channels import channel_table, merge_channel_tables
from owsmith.pipeline.audit.columns import Categorical, to_floats, to_mask
from owsmith.pipeline.audit.findings import Affected, detect_findings, wrong_label_seconds
from owsmith.pipeline.audit.sampling import Sample, moments
from owsmith.pipeline.audit.stats import LINE_COLUMNS, RECORDING_COLUMNS, LineBatch, RecordingStats
from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.schemas.corpus import THRESHOLD_SWEEP
from owsmith.schemas.reasons import KEPT, UNPLAYABLE, UNUSABLE_CAPTIONS, Reason

Key = tuple[str, ...]  # a section of the summary, then the names of an entry in it
TestSets = dict[int, np.ndarray]  # the hashes of the test sets' n-grams, by n

HISTOGRAM_RANGES = {
    "score": (0.0, 1.0),
    "char_error": (0.0, 1.0),
    "witness_gain": (-2.0, 8.0),
    "witness_dispute": (0.0, 10.0),
}
HISTOGRAM_BINS = 20
NO_LINE = -1
_MAX_EXAMPLES = {"finding": 1000, "mislabelled": 2000, "dropped": 3, "kept": 6}  # for each key, by section
_REASONS_WITHOUT_LINES = (Reason.UNCAPTIONED_SPEECH, Reason.NO_SPEECH, *UNUSABLE_CAPTIONS)
_MIN_EXAMPLE_SECONDS = 1
_LINE_ID_COLUMNS = ["recording_id", "line"]
_MISLABELLED_COLUMNS = ["recording_id", "utterance_id", "line", "reason", "start", "end", "text"]


class Example(NamedTuple):
    """A recording or a line that the report may show. Under each key, those of the lowest rank are kept."""

    rank: float
    recording_id: str
    line: int  # `NO_LINE` for a whole recording
    part: LedgerFiles
    details: Any = None  # some of a line's columns, or a recording's channel id


@dataclass
class Summary:
    """The sums, examples and channel statistics of one or more ledger parts."""

    sums: dict[Key, np.ndarray] = field(default_factory=dict)
    examples: dict[Key, list[Example]] = field(default_factory=dict)
    channels: pa.Table | None = None  # None if there are no recordings

    def add(self, key: Key, values: Any) -> None:
        """Add an array to the sum under `key`."""
        self.sums[key] = self.sums.get(key, 0) + np.asarray(values, float)

    def add_examples(self, key: Key, examples: Iterable[Example]) -> None:
        """Add examples under `key`, and keep only those of the lowest rank."""
        candidates = [*self.examples.get(key, ()), *examples]
        if candidates:
            self.examples[key] = heapq.nsmallest(
                _MAX_EXAMPLES[key[0]],
                candidates,
                key=lambda example: (example.rank, example.recording_id, example.line),
            )

    def section(self, name: str) -> dict[Key, np.ndarray]:
        """Return the sums whose key starts with `name`, sorted by the rest of the key."""
        return {key[1:]: values for key, values in sorted(self.sums.items()) if key[0] == name}


def merge_summaries(summaries: Iterable[Summary]) -> Summary:
    """Combine the summaries of several ledger parts into one."""
    total = Summary()
    channel_tables = []
    for summary in summaries:
        for key, values in summary.sums.items():
            total.add(key, values)
        for key, examples in summary.examples.items():
            total.add_examples(key, examples)
        if summary.channels is not None:
            channel_tables.append(summary.channels)
    if channel_tables:
        total.channels = merge_channel_tables(channel_tables)
    channel_tables.clear()  # so that their memory is released too
    pa.default_memory_pool().release_unused()
    return total


def _lowest_ranked(key: Key, mask: np.ndarray, ranks: np.ndarray) -> list[int]:
    """Return the indices in `mask` with the lowest ranks, as many as a summary keeps under `key`."""
    indices = np.flatnonzero(mask)
    return indices[np.argsort(ranks[indices], kind="stable")[: _MAX_EXAMPLES[key[0]]]].tolist()


class _SummaryBuilder:
    """Builds one part's summary. Call `add_lines` for each batch of its lines, and then `finish`."""

    def __init__(self, part: LedgerFiles, stats: RecordingStats) -> None:
        self._part = part
        self._stats = stats
        self._summary = Summary()
        self._rng = np.random.default_rng(xxhash.xxh3_64_intdigest(part.name.encode()))
        self._playable = ~stats.reason.is_in(*UNPLAYABLE) & (stats.seconds(*UNPLAYABLE) == 0)

    def add_lines(self, lines: LineBatch) -> None:
        self._stats.update(lines)
        self._add_histograms(lines)
        self._add_label_error(lines)
        self._add_line_examples(lines)

    def finish(self) -> Summary:
        self._add_totals()
        findings = detect_findings(self._stats)
        self._add_findings(findings)
        self._add_recording_examples()
        self._add_breakdowns()
        self._add_threshold_curves()
        self._summary.channels = channel_table(self._stats, wrong_label_seconds(findings))
        return self._summary

    def _add_histograms(self, lines: LineBatch) -> None:
        """Add two histograms of each score: one of the right lines, and one of the bad lines."""
        masks = (lines.judged & ~lines.bad, lines.bad)
        for name, limits in HISTOGRAM_RANGES.items():
            scores = lines[name].clip(*limits)
            counts = [np.histogram(scores[mask], HISTOGRAM_BINS, limits)[0] for mask in masks]
            self._summary.add(("histogram", name), counts)

    def _add_label_error(self, lines: LineBatch) -> None:
        """Add each language's seconds of expected error and of speech: in the input's labels, and in the kept ones."""
        is_aligned = np.isfinite(lines["end"])
        seconds = np.where(is_aligned, lines["end"] - lines["start"], lines["caption_end"] - lines["caption_start"])
        errors = lines["label_error"]
        is_estimated = np.isfinite(errors * seconds)
        language = Categorical(lines.table["language"])
        for name, mask in (("input", lines.judged & is_estimated), ("kept", lines.kept & is_estimated)):
            sums = [np.bincount(language.codes[mask], values[mask]) for values in (errors * seconds, seconds)]
            for code in np.flatnonzero(sums[1]):
                self._summary.add((f"{name}_label_error", language.categories[code]), [sums[0][code], sums[1][code]])

    def _add_line_examples(self, lines: LineBatch) -> None:
        random_ranks = self._rng.random(lines.size)
        playable = self._playable[lines.recording_index]
        for reason in sorted(set(lines.reason.categories) - {"", Reason.NO_WORDS}):
            self._choose_lines(("dropped", reason), lines, playable & lines.reason.is_in(reason), random_ranks)
        kept = lines.kept & playable & (lines.captioned | lines.by_model)
        self._choose_lines(("kept", "worst"), lines, kept & ~lines.translated, np.nan_to_num(lines["score"]))
        self._choose_lines(("kept", "borderline"), lines, kept & lines.borderline, random_ranks)
        self._choose_lines(("kept", "translated"), lines, kept & lines.translated, random_ranks)
        self._choose_lines(("kept", "relabelled"), lines, kept & lines.by_model, random_ranks)
        self._choose_lines(("mislabelled",), lines, lines.bad, random_ranks, _MISLABELLED_COLUMNS)

    def _choose_lines(
        self, key: Key, lines: LineBatch, mask: np.ndarray, ranks: np.ndarray, columns: list[str] = _LINE_ID_COLUMNS
    ) -> None:
        """Add the lowest-ranked lines in `mask` as examples, with `columns` as their details."""
        indices = _lowest_ranked(key, mask, ranks)
        rows = lines.table.select(columns).take(pa.array(indices, pa.int64())).to_pylist()
        examples = [
            Example(rank, row["recording_id"], row["line"], self._part, row)
            for rank, row in zip(ranks[indices].tolist(), rows, strict=True)
        ]
        self._summary.add_examples(key, examples)

    def _choose_recordings(self, key: Key, mask: np.ndarray, ranks: np.ndarray) -> None:
        """Add the lowest-ranked recordings in `mask` as examples."""
        indices = _lowest_ranked(key, mask, ranks)
        rows = self._stats.table.select(["recording_id", "channel_id"]).take(pa.array(indices, pa.int64())).to_pylist()
        examples = [
            Example(rank, row["recording_id"], NO_LINE, self._part, row["channel_id"])
            for rank, row in zip(ranks[indices].tolist(), rows, strict=True)
        ]
        self._summary.add_examples(key, examples)

    def _add_totals(self) -> None:
        stats, summary = self._stats, self._summary
        summary.add(("total", "recordings"), stats.size)
        for name in ("lines", "doubtful", "relabelled_seconds"):
            summary.add(("total", name), stats[name].sum())
        summary.add(("bad_lines",), moments(stats["bad"], stats["judged"]))
        summary.add(("duration",), moments(np.zeros(stats.size), stats.duration))
        for outcome in {*stats.outcome_seconds, *stats.reason.categories} - {""}:
            seconds = stats.seconds(outcome)
            self._add_affected("outcome", outcome, (seconds > 0) | stats.reason.is_in(outcome), seconds)

    def _add_findings(self, findings: dict[str, Affected]) -> None:
        extra_lines = self._stats["unspoken"] * findings["unspoken_lines"].mask
        self._summary.add(("total", "extra_lines"), extra_lines.sum())
        for kind, (mask, seconds) in findings.items():
            if mask.any():
                self._add_affected("finding", kind, mask, seconds * mask)
                self._choose_recordings(("finding", kind), mask, -seconds)

    def _add_affected(self, section: str, name: str, mask: np.ndarray, seconds: np.ndarray) -> None:
        """Add the moments of the audio that an outcome or a finding affects, and count the affected recordings."""
        self._summary.add((section, name), moments(seconds, self._stats.duration))
        self._summary.add(("affected_recordings", section, name), mask.sum())

    def _add_recording_examples(self) -> None:
        """Choose recordings from which to play audio that no line covers."""
        stats = self._stats
        random_ranks = self._rng.random(stats.size)
        for reason in _REASONS_WITHOUT_LINES:
            seconds = stats.seconds(reason)
            # Most non-speech is short pauses between lines, so prefer the recordings with much of it per line.
            ranks = -seconds / (1 + stats["lines"]) if reason == Reason.NO_SPEECH else random_ranks
            self._choose_recordings(("dropped", reason), self._playable & (seconds >= _MIN_EXAMPLE_SECONDS), ranks)
        has_silences = to_mask(pc.greater(pc.list_value_length(stats.table["silences"]), 0))
        self._choose_recordings(("kept", "nospeech"), self._playable & has_silences, random_ranks)

    def _add_breakdowns(self) -> None:
        table = self._stats.table
        self._add_breakdown("language", table["language"])
        self._add_breakdown("script", self._stats.script)
        self._add_breakdown("license", table["license"])
        self._add_breakdown("captions", self._stats.caption_kind)
        self._add_breakdown("split", table["split"])
        self._add_breakdown("languages", table["language_tagged"], table["language_read"], table["language_heard"])

    def _add_breakdown(self, section: str, *columns: pa.Array) -> None:
        """Group the recordings by `columns`, and add each group's seconds, kept seconds and number of recordings."""
        keys = {f"key {number}": pc.fill_null(column, "") for number, column in enumerate(columns)}
        table = pa.table(keys | {"all": self._stats.duration, "kept": self._stats.outcome_seconds[KEPT]})
        groups = table.group_by(list(keys), use_threads=False)
        for row in groups.aggregate([("all", "sum"), ("kept", "sum"), ("all", "count")]).to_pylist():
            self._summary.add((section, *map(row.get, keys)), [row["all_sum"], row["kept_sum"], row["all_count"]])

    def _add_threshold_curves(self) -> None:
        """Add what would be kept at each minimum score, and count the recordings for which the ledger cannot say."""
        table = self._stats.table
        is_known = to_mask(table["passing_error"].is_valid())
        self._summary.add(("total", "without_curve"), (~is_known & (self._stats.seconds(KEPT) > 0)).sum())
        for column, name in (("passing", "min_score"), ("passing_error", "wrong"), ("passing_error", "estimated")):
            seconds = to_floats(pc.list_flatten(pc.struct_field(table[column].filter(is_known), name)))
            self._summary.add(("curve", name), seconds.reshape(-1, len(THRESHOLD_SWEEP["min_score"])).sum(0))


def _overlap_seconds(lines: LineBatch, test_sets: TestSets) -> np.ndarray:
    """Return the duration of each kept line whose text overlaps a test set, and 0 for the other lines.

    Only text is compared, since a ledger has no audio.
    """
    from owsmith.pipeline.decontaminate.overlap import overlapping  # slow to import, and seldom needed

    texts = lines.table["text"].to_pylist()
    language = Categorical(lines.table["language"])
    durations = lines["end"] - lines["start"]
    seconds = np.zeros(lines.size)
    for _, indices in groupby(np.flatnonzero(lines.kept).tolist(), lambda index: lines.recording_index[index]):
        kept = {
            range(index, index + 1): (texts[index], language.categories[language.codes[index]]) for index in indices
        }
        hits = list(overlapping(kept, test_sets))
        seconds[hits] = durations[hits]
    return seconds


def summarise_part(job: tuple[LedgerFiles, Sample | None, TestSets | None]) -> Summary:
    """Summarise a ledger part, optionally for a sample of its recordings, and checking overlap with test sets."""
    part, sample, test_sets = job
    batches = [batch for batch in part.batches("recordings", RECORDING_COLUMNS) if len(batch)]
    if sample:
        batches = [batch.filter(list(map(sample.includes, batch["recording_id"].to_pylist()))) for batch in batches]
    if not any(len(batch) for batch in batches):
        return Summary()
    stats = RecordingStats(pa.concat_tables(batches))
    builder = _SummaryBuilder(part, stats)
    for batch in part.batches("lines", LINE_COLUMNS):
        lines = LineBatch(batch, stats.ids)
        if lines.size:
            builder.add_lines(lines)
            if test_sets:
                stats.add(lines, overlap_seconds=_overlap_seconds(lines, test_sets))
    summary = builder.finish()
    pa.default_memory_pool().release_unused()
    return summary
