"""Define the stored format of a corpus: its tables and its manifest. `CORPUS_VERSION` numbers the format."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from owsmith.schemas.label_error import LabelError
from owsmith.schemas.reasons import KEPT, Reason, Repair
from owsmith.schemas.units import SAMPLE_RATE, Seconds

Row = dict[str, Any]

CORPUS_VERSION = 2
SPLITS = ("train", "dev", "test")
UNLABELLED = "unlabelled"  # the task of speech without text, and the folder that it uses in place of a split
FORMATS = ("parquet", "shar", "espnet", "nemo")
TAKEDOWNS_FILE = "takedowns.parquet"  # the blocklist, in a corpus or a crawl folder
SPLIT_HISTORY_FILE = "splits.parquet"

_TIMED_TEXT = pa.list_(pa.struct([("start", pa.float64()), ("end", pa.float64()), ("text", pa.string())]))
_SPANS = pa.list_(pa.struct([("start", pa.float64()), ("end", pa.float64())]))
_TRANSLATION_COUNTS = [(name, pa.int32()) for name in ("passed", "mismatched", "unchecked")]
# The ledger's `passing` column gives the seconds that a build would keep at each of these `[filter]` values.
# The grid is part of the stored format.
THRESHOLD_SWEEP = {"min_score": (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)}
# Without this metadata, Hugging Face's `datasets` takes the audio column for a plain struct.
_AUDIO_FEATURE = {"info": {"features": {"audio": {"_type": "Audio", "sampling_rate": SAMPLE_RATE}}}}

# A shard has one row per window. docs/corpus.md describes the columns of these tables.
WINDOW_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("recording_id", pa.string()),
        ("channel_id", pa.string()),
        ("start", pa.float64()),
        ("duration", pa.float64()),
        ("language", pa.string()),
        ("target_language", pa.string()),
        ("task", pa.string()),
        ("text", pa.string()),
        ("segments", pa.list_(pa.struct([*_TIMED_TEXT.value_type, ("speaker", pa.string())]))),
        ("transcript", pa.string()),
        ("prev_text", pa.string()),
        ("label_source", pa.string()),
        ("score", pa.float64()),
        ("license", pa.string()),
        ("author", pa.string()),
        ("source_url", pa.string()),
        ("machine_made", pa.bool_()),
        ("repairs", pa.list_(pa.string())),
        ("words", _TIMED_TEXT),
        ("label_error", pa.float64()),
        ("sung", pa.bool_()),
        ("level", pa.float64()),
        ("bandwidth", pa.int32()),
        ("clipping", pa.float64()),
        ("audio", pa.struct([("bytes", pa.binary()), ("path", pa.string())])),
    ],
    metadata={"huggingface": json.dumps(_AUDIO_FEATURE)},
)

# ledger/recordings has one row per input recording.
RECORDING_SCHEMA = pa.schema(
    [
        ("recording_id", pa.string()),
        ("channel_id", pa.string()),
        ("file", pa.string()),
        ("duration", pa.float64()),
        ("kept_seconds", pa.float64()),
        ("dropped", pa.list_(pa.struct([("reason", pa.string()), ("seconds", pa.float64())]))),
        ("reason", pa.string()),
        ("detail", pa.string()),
        ("split", pa.string()),
        ("license", pa.string()),
        ("track", pa.string()),
        ("label_source", pa.string()),
        ("language", pa.string()),
        ("language_tagged", pa.string()),
        ("language_read", pa.string()),
        ("language_heard", pa.string()),
        ("one_case", pa.bool_()),
        ("no_punctuation", pa.bool_()),
        ("repeats", pa.bool_()),
        ("machine_made", pa.bool_()),
        ("source_split", pa.string()),
        ("uncaptioned", pa.list_(pa.struct([*_TIMED_TEXT.value_type, ("reason", pa.string())]))),
        ("silences", _SPANS),
        ("passing", pa.struct([(name, pa.list_(pa.float32())) for name in THRESHOLD_SWEEP])),
        ("stated_id", pa.string()),
        ("license_stated", pa.bool_()),
        ("digest", pa.string()),
        ("fingerprint", pa.string()),
        ("priority", pa.float64()),
        ("not_pseudo_labelled", pa.string()),
        ("translations", pa.list_(pa.struct([("language", pa.string()), *_TRANSLATION_COUNTS]))),
        ("audio_stream", pa.int32()),
        ("audio_channel", pa.int32()),
        ("score_histograms", pa.string()),
        ("title", pa.string()),
        ("passing_error", pa.struct([(name, pa.list_(pa.float32())) for name in ("wrong", "estimated")])),
    ]
)

# splits.parquet has one row for each split that a channel has ever been in.
SPLIT_HISTORY_SCHEMA = pa.schema([("channel_id", pa.string()), ("split", pa.string()), ("current", pa.bool_())])

# ledger/lines has one row per line, whether kept or dropped.
LINE_SCHEMA = pa.schema(
    [
        ("recording_id", pa.string()),
        ("line", pa.int32()),
        ("raw_text", pa.string()),
        ("text", pa.string()),
        ("caption_start", pa.float64()),
        ("caption_end", pa.float64()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("words", _TIMED_TEXT),
        ("heard_text", pa.string()),
        ("char_error", pa.float64()),
        ("witness_gain", pa.float64()),
        ("score", pa.float64()),
        ("language", pa.string()),
        ("language_read", pa.string()),
        ("language_heard", pa.string()),
        ("reason", pa.string()),
        ("duplicate_of", pa.string()),
        ("window_id", pa.string()),
        ("utterance_id", pa.string()),
        ("witness_dispute", pa.float64()),
        ("borderline", pa.bool_()),
        ("label_source", pa.string()),
        ("target_language", pa.string()),
        ("duplicate_split", pa.string()),
        ("witness_rival", pa.float64()),
        ("label_error", pa.float64()),
        ("rule", pa.string()),
        ("disputed_words", pa.list_(pa.string())),
        ("corrected", pa.bool_()),
        ("speaker", pa.string()),
        ("sung", pa.bool_()),
        ("replaced_text", pa.string()),
    ]
)


def repeats_audio(row: Row) -> bool:
    """Return whether a row is a translation of audio that another row also holds."""
    repairs = row.get("repairs") or ()
    return row["task"] == "st" and (Repair.CAPTION_TIMED not in repairs or Repair.MATCHED_TRACK in repairs)


@dataclass(frozen=True)
class CorpusFile:
    """One file of a corpus, as the manifest lists it."""

    path: str  # relative to the corpus folder
    kind: str  # one of FORMATS, "audio" (a clip index), "ledger", "attribution", "splits" or "exclusions"
    rows: int
    bytes: int
    sha256: str
    split: str | None = None
    language: str | None = None


def formats_of(files: Iterable[CorpusFile]) -> list[str]:
    """Return the export formats that occur among these files."""
    kinds = {file.kind for file in files}
    return [name for name in FORMATS if name in kinds]


@dataclass(frozen=True)
class Exclusion:
    """A test set that is kept out of a corpus."""

    name: str
    sentences: int
    recordings: int  # how many of its items have audio


@dataclass(frozen=True)
class UnreadFiles:
    """The files of one kind that a build found in its inputs and did not read."""

    files: int
    example: str  # the path of one, within its input


@dataclass(frozen=True)
class Change:
    """How much a build added to a corpus, carried over or removed."""

    recordings: int
    seconds: Seconds


@dataclass(frozen=True)
class Manifest:
    """The contents of a finished corpus. manifest.json is written last, so a folder without one is unfinished.

    Attributes:
        recordings: The number of input recordings, kept or not.
        windows: The number of rows in the shards.
        seconds: Seconds of input by outcome, which is `kept` or a `Reason`.
        kept: Seconds kept by language, then by split.
        licenses: Seconds kept by licence.
        faults: The number of recordings with each `reason` in the ledger.
        files: The data files, with their sizes and checksums.
        translated: Seconds of translation rows by spoken language, then by target language.
        split_settings: The recipe's `[splits]` table.
        owsmith_version: The version of owsmith that wrote the corpus.
        format_version: The version of the stored format.
        recipe: The recipe's tables.
        formats: The export formats.
        license: The licence assumed for files that state none.
        exclusions: The test sets that were kept out.
        estimated_label_error: The expected share of the transcribed text that is wrong, or None if it is unknown.
        estimated_label_error_interval: Its 95% interval.
        label_error_by_language: The same for each language.
        not_pseudo_labelled: The number of recordings that were not pseudo-labelled, by the cause.
        changes: What the build added, carried over and removed. Only the manifest that `build` returns has it.
        unread: The inputs' files that were not read, by suffix, and under `/` the folders that may not be. Likewise.
    """

    recordings: int
    windows: int
    seconds: dict[str, Seconds]
    kept: dict[str, dict[str, Seconds]]
    licenses: dict[str, Seconds]
    faults: dict[str, int]
    files: list[CorpusFile] = field(default_factory=list)
    translated: dict[str, dict[str, Seconds]] = field(default_factory=dict)
    split_settings: dict[str, float] = field(default_factory=dict)
    owsmith_version: str = ""
    format_version: int = CORPUS_VERSION
    # A later build into the corpus reuses these four settings unless it is given others.
    recipe: dict[str, Any] = field(default_factory=dict)
    formats: list[str] = field(default_factory=list)
    license: str | None = None
    exclusions: list[Exclusion] = field(default_factory=list)
    estimated_label_error: float | None = None
    estimated_label_error_interval: tuple[float, float] | None = None
    label_error_by_language: dict[str, LabelError] = field(default_factory=dict)
    not_pseudo_labelled: dict[str, int] = field(default_factory=dict)
    # These are not stored, so that the same corpus always has the same manifest.json.
    changes: dict[str, Change] = field(default_factory=dict, compare=False)
    unread: dict[str, UnreadFiles] = field(default_factory=dict, compare=False)

    @property
    def main_reason(self) -> str | None:
        """The reason that dropped the most speech. If no time was dropped, it is that of the most recordings."""
        dropped = {
            reason: seconds for reason, seconds in self.seconds.items() if reason not in (KEPT, Reason.NO_SPEECH)
        }
        amounts: dict[str, Any] = dropped or self.faults
        return max(amounts, key=amounts.__getitem__, default=None)

    @property
    def input_seconds(self) -> Seconds:
        """The total duration of the input, kept or dropped."""
        return sum(self.seconds.values())

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits, including `unlabelled` if the corpus has unlabelled speech."""
        return (*SPLITS, UNLABELLED) if any(UNLABELLED in by_split for by_split in self.kept.values()) else SPLITS


@dataclass(frozen=True)
class CorpusRecord:
    """A checkpoint's record of a corpus that the model was trained on."""

    path: str
    digest: str  # a hash of its list of shards, so every copy has the same digest
    manifest: Manifest | None
    licenses: tuple[str, ...] = ()  # of a dataset in another format, which has no manifest
