"""Reduce a ledger's lines to statistics for each recording."""

from collections import defaultdict
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from owsmith.language.codes import UNDETERMINED, confusable_languages
from owsmith.pipeline.audit.columns import Categorical, to_floats, to_mask
from owsmith.pipeline.audit.style import script_votes, style_features
from owsmith.pipeline.corpus.uncaptioned import is_speech
from owsmith.schemas.reasons import KEPT, MISLABELLED, UNJUDGED, UNUSABLE_CAPTIONS, Reason

RECORDING_COLUMNS = (
    "recording_id", "channel_id", "duration", "kept_seconds", "dropped", "reason", "license", "label_source", "split",
    "language", "language_tagged", "language_read", "language_heard", "machine_made", "source_split", "silences",
    "passing", "passing_error", "uncaptioned",
)  # fmt: skip
LINE_COLUMNS = (
    "recording_id", "line", "raw_text", "text", "caption_start", "caption_end", "start", "end", "char_error", "score",
    "witness_gain", "witness_dispute", "language", "reason", "borderline", "label_source", "target_language",
    "duplicate_split", "utterance_id", "label_error",
)  # fmt: skip

# A mismatched line is reworded rather than wrong if it has this `witness_gain`, or lacking one, this `char_error`.
_REWORDED_MIN_GAIN = 0.5
_REWORDED_MAX_CHAR_ERROR = 0.5
_MIN_LINES_FOR_OFFSET = 3
_MIN_LINES_FOR_DRIFT = 5
_DROPPED_BY_SETTING = (Reason.LOW_SCORE, Reason.PROXY_ERROR, Reason.CUSTOM_FILTER)  # before duplicates are sought
_MARKUP = r"<[a-z/]|\[|&\w+;|^[A-Z ]+:"


class LineBatch:
    """A batch of the ledger's lines, with masks that classify them. Indexing by a column's name gives it as floats.

    Attributes:
        recording_index: The position of each line's recording in `recording_ids`. Other recordings' lines are left out.
        kept: The line is in the corpus.
        by_model: The text is a pseudo-label.
        captioned: The text comes from the input: the line is neither a pseudo-label nor unlabelled speech.
        translated: The text is a translation of the speech.
        judged: The line is captioned, and the build could tell whether it matches the speech.
        borderline: The line passed or failed only narrowly.
        doubtful: The line was dropped as mislabelled, but only narrowly.
        bad: The line is judged, and is clearly not a transcript of the speech.
    """

    def __init__(self, table: pa.Table, recording_ids: pa.Array) -> None:
        indices = pc.index_in(table["recording_id"], recording_ids)
        self.table = table.filter(indices.is_valid()) if indices.null_count else table
        self.recording_index = indices.drop_null().to_numpy()
        self.size = len(self.table)
        self.reason = Categorical(self.table["reason"])
        self.kept = self.reason.is_in("")
        self.by_model = to_mask(pc.equal(self.table["label_source"], "model"))
        self.captioned = ~self.by_model & ~to_mask(pc.equal(self.table["label_source"], "none"))
        self.translated = to_mask(self.table["target_language"].is_valid())
        self.judged = ~self.reason.is_in(*UNJUDGED) & self.captioned
        self.borderline = to_mask(self.table["borderline"])
        # A build drops when in doubt, so a line that fails only narrowly is more often right than wrong.
        failed = self.judged & self.reason.is_in(*MISLABELLED) & ~self.translated
        self.doubtful = failed & self.borderline
        # Even a good translation is not a transcript.
        self.bad = (failed & ~self.doubtful) | (self.judged & self.translated)

    def __getitem__(self, column: str) -> np.ndarray:
        return to_floats(self.table[column])


class RecordingStats:
    """Statistics on the recordings of one ledger part. Each is an array with one value per recording.

    `stats[name]` is a sum over each recording's lines, as accumulated by `add`. It is all zeros if nothing was added.
    """

    def __init__(self, recordings: pa.Table) -> None:
        self.table = recordings
        self.size = len(recordings)
        self.ids = recordings["recording_id"].combine_chunks()
        self.reason = Categorical(recordings["reason"])
        self.duration = np.nan_to_num(to_floats(recordings["duration"]))
        self.outcome_seconds = {KEPT: np.nan_to_num(to_floats(recordings["kept_seconds"]))}
        dropped = recordings["dropped"].combine_chunks()
        recording_index = pc.list_parent_indices(dropped).to_numpy()
        entries = pc.list_flatten(dropped)
        reasons, seconds = Categorical(entries.field("reason")), to_floats(entries.field("seconds"))
        for code, reason in enumerate(reasons.categories):
            self.outcome_seconds[reason] = np.bincount(recording_index, seconds * (reasons.codes == code), self.size)
        self._sums: dict[str, np.ndarray] = defaultdict(partial(np.zeros, self.size))
        self._script_votes: dict[str, np.ndarray] = defaultdict(partial(np.zeros, self.size, np.float32))

    def __getitem__(self, name: str) -> np.ndarray:
        return self._sums[name]

    def seconds(self, *outcomes: str) -> np.ndarray:
        """Return the seconds of each recording that had one of these outcomes."""
        return sum((self.outcome_seconds.get(outcome, 0.0) for outcome in outcomes), np.zeros(self.size))

    def add(self, lines: LineBatch, /, **line_values: np.ndarray) -> None:
        """Add each line's values to its recording's sums of the same names. NaN counts as 0."""
        for name, values in line_values.items():
            self._sums[name] += np.bincount(lines.recording_index, np.nan_to_num(values.astype(float)), self.size)

    def update(self, lines: LineBatch) -> None:
        """Accumulate all the statistics of a batch of lines."""
        self._add_outcomes(lines)
        self._add_timing(lines)
        self._add_style(lines)

    def _add_outcomes(self, lines: LineBatch) -> None:
        duration = lines["end"] - lines["start"]
        gain = lines["witness_gain"]
        mismatch = lines.reason.is_in(Reason.MISMATCH) & lines.bad & ~lines.translated
        partly_right = np.where(
            np.isnan(gain), lines["char_error"] <= _REWORDED_MAX_CHAR_ERROR, gain >= _REWORDED_MIN_GAIN
        )
        unspoken = lines.reason.is_in(Reason.NOT_SPOKEN, Reason.PAST_END) & lines.judged
        duplicate = lines.reason.is_in(Reason.DUPLICATE)
        split = pc.fill_null(self.table["source_split"], "train").take(lines.recording_index)
        crosses_splits = to_mask(pc.not_equal(split, pc.fill_null(lines.table["duplicate_split"], "train")))
        self.add(
            lines,
            lines=np.ones(lines.size),
            judged=lines.judged,
            bad=lines.bad,
            error=lines.judged * (1 - np.nan_to_num(lines["score"])),
            wrong=mismatch & ~partly_right,
            reworded=mismatch & partly_right,
            doubtful=lines.doubtful,
            doubtful_seconds=lines.doubtful * duration,
            unspoken=unspoken,
            dropped_by_setting=lines.doubtful | lines.reason.is_in(*_DROPPED_BY_SETTING),
            translated=lines.translated & lines.judged,
            wrong_language=lines.reason.is_in(Reason.WRONG_LANGUAGE) & lines.bad,
            duplicate=duplicate,
            leaked_seconds=(duplicate & crosses_splits) * duration,
            relabelled_seconds=(lines.by_model & lines.kept) * duration,
        )

    def _add_timing(self, lines: LineBatch) -> None:
        """Accumulate the sums for `offset_and_drift`. A line's lag is its cue's midpoint minus its speech's."""
        time = (lines["caption_start"] + lines["caption_end"]) / 2
        lag = time - (lines["start"] + lines["end"]) / 2
        right = lines.judged & ~lines.bad
        timed = right & np.isfinite(lag)
        time, lag = np.where(timed, time, 0), np.where(timed, lag, 0)
        self.add(lines, timed=timed, untimed=right & ~timed)
        self.add(lines, time=time, lag=lag, time_squared=time**2, time_by_lag=time * lag)

    def _add_style(self, lines: LineBatch) -> None:
        text = lines.table["text"].combine_chunks()
        has_text = ~lines.reason.is_in(Reason.NO_WORDS, Reason.TAKEN_DOWN) & lines.captioned
        features = style_features(text, Categorical(lines.table["language"]))
        self.add(lines, with_text=has_text, **{name: mask & has_text for name, mask in features.items()})
        self.add(lines, markup=to_mask(pc.match_substring_regex(lines.table["raw_text"], _MARKUP)))
        for script, votes in script_votes(text).items():
            self._script_votes[script] += np.bincount(lines.recording_index, votes, self.size)

    @cached_property
    def offset_and_drift(self) -> tuple[np.ndarray, np.ndarray]:
        """The captions' mean lag behind the speech, and the change in that lag from start to end, in seconds.

        Both come from a least-squares fit of lag against time over the right lines, and are 0 if those are too few.
        """
        count = np.maximum(self["timed"], 1)
        mean_time, mean_lag = self["time"] / count, self["lag"] / count
        variance = np.maximum(self["time_squared"] / count - mean_time**2, 1e-6)
        slope = (self["time_by_lag"] / count - mean_time * mean_lag) / variance
        time_range = np.sqrt(12 * variance)  # of a uniform distribution with this variance
        offset = mean_lag * (self["timed"] >= _MIN_LINES_FOR_OFFSET)
        drift = slope * time_range * (self["timed"] >= _MIN_LINES_FOR_DRIFT)
        return offset, drift

    @property
    def music_seconds(self) -> np.ndarray:
        """The seconds of each recording's `uncaptioned_speech` in which the aligner heard no speech."""
        regions = self.table["uncaptioned"].combine_chunks()
        seconds = [
            region["end"] - region["start"]
            if region["reason"] == Reason.UNCAPTIONED_SPEECH and not is_speech(region)
            else 0
            for region in pc.list_flatten(regions).to_pylist()
        ]
        return np.bincount(pc.list_parent_indices(regions).to_numpy(), seconds, self.size)

    @cached_property
    def mistagged(self) -> np.ndarray:
        """A mask of the recordings whose transcript is tagged as neither the spoken language nor a close relative."""
        tagged, spoken = Categorical(self.table["language_tagged"]), Categorical(self.table["language"])
        accepted_tags = [{"", UNDETERMINED, *confusable_languages(language)} for language in spoken.categories]
        differs = np.array([[tag not in tags for tags in accepted_tags] for tag in tagged.categories], bool)
        return differs[tagged.codes, spoken.codes] & (self["translated"] == 0) & (self["judged"] > 0)

    @property
    def script(self) -> pa.Array:
        """The script with the most votes in each recording, or "" if there are no votes."""
        scripts = sorted(self._script_votes)
        no_script = np.full(self.size, 0.5, np.float32)  # loses to a single vote
        votes = np.stack([no_script, *(self._script_votes[script] for script in scripts)])
        return pa.array(["", *scripts]).take(votes.argmax(0))

    @property
    def caption_kind(self) -> pa.Array:
        """The kind of captions that each recording has: the first of the kinds below that applies."""
        label_source = Categorical(self.table["label_source"])
        kinds = {
            "none": self.reason.is_in(*UNUSABLE_CAPTIONS) | label_source.is_in("none"),
            "not read": label_source.is_in(""),
            "model": label_source.is_in("model"),
            "automatic": label_source.is_in("automatic"),
            "translation": self["translated"] > 0,
            "uploaded, like a machine's": to_mask(self.table["machine_made"]),
            "uploaded": np.ones(self.size, bool),
        }
        return pa.array(list(kinds)).take(np.stack(list(kinds.values())).argmax(0))
