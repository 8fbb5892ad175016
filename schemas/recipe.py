"""Define the recipe, which holds every setting of a build.

recipes/default.toml gives each setting's default and explains it. The classes here only give types and ranges.
"""

import logging
import math
import tomllib
from contextlib import suppress
from importlib import resources
from typing import Any, Literal

import tomli_w
from pydantic import Field, field_validator

from owsmith.schemas.settings import Language, License, SettingsModel, UnitInterval, validate_settings

BUILT_IN_RECIPES = ("default", "owsm-v4", "owsm-v3.2", "whisper")
UNIVERSAL_ALIGNER = "owsmith:universal"  # it takes the languages that no named aligner knows
RECOMMENDED_TEACHER = "openai/whisper-large-v3-turbo"

ColumnField = Literal[
    "audio", "text", "start", "end", "duration", "language", "speaker", "id", "translation", "license", "split"
]

_log = logging.getLogger(__name__)
_AMBIGUOUS_SHARE = 0.1  # from here up, a target for label error is more likely to be meant as a percentage
# The settings that corpora of earlier releases store and the line model has replaced, with their defaults then.
_RETIRED_SETTINGS = {
    "filter": {
        "char_error_scale": 1.5,
        "char_error_margin": 0.2,
        "min_witness_gain": 0.3,
        "max_witness_dispute": 2.3,
    },
    "relabel": {"max_char_error": 0.05},
}


class InputSettings(SettingsModel):
    """`[input]`: the permitted licences, the names of columns, and how much may fail before a build stops."""

    licenses: tuple[License, ...]
    max_failed_share: UnitInterval
    columns: dict[ColumnField, str]


class MeasureSettings(SettingsModel):
    """`[measure]`: the alignment method, the CTC aligners, and the Whisper scorers ("witnesses")."""

    method: Literal["lattice", "ctc-segmentation"]
    aligner: str = Field(min_length=1)
    aligner_languages: tuple[Language, ...]
    aligners: dict[Language, str]
    adaptation_minutes: float = Field(ge=0, le=600)
    witness: str = Field(min_length=1)
    second_witness: str
    sentence_encoder: str
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8", "int7"]

    @property
    def adaptation_seconds(self) -> float:
        """The size of each language's sample for adapting the universal aligner."""
        return 60 * self.adaptation_minutes

    def has_second_aligner(self, language: str) -> bool:
        """Return whether `aligner` hears only those typed lines that the universal aligner leaves in doubt.

        That is so for English, where Whisper's decoder is good enough to clear most lines.
        """
        is_default_for_it = language in self.aligner_languages and language not in self.aligners
        return language == "eng" and is_default_for_it and self.aligner != UNIVERSAL_ALIGNER

    def may_adapt_to(self, language: str) -> bool:
        """Return whether the universal aligner may be adapted to a language, as far as the settings alone can tell."""
        is_named = language in self.aligners or (
            language in self.aligner_languages and self.aligner != UNIVERSAL_ALIGNER
        )
        return bool(self.adaptation_minutes) and self.method == "lattice" and not is_named

    @property
    def models(self) -> list[str]:
        """The names of the models that measure speech."""
        names = self.aligner, *self.aligners.values(), UNIVERSAL_ALIGNER, self.witness, self.second_witness
        return [name for name in names if name]


class FilterSettings(SettingsModel):
    """`[filter]`: the languages, caption kinds and label error that decide whether a line is kept."""

    languages: tuple[Language, ...]
    automatic_captions: bool
    machine_captions: bool
    max_label_error: Literal["auto"] | float
    min_score: UnitInterval
    score_quantile: UnitInterval
    custom: tuple[str, ...]

    @field_validator("max_label_error", mode="before")
    @classmethod
    def _parse_share(cls, value: object) -> object:
        """Read a share or a percentage, and refuse a number so high that it must be a percentage without its sign."""
        text = str(value).strip().lower().replace(",", ".")
        if text == "auto":
            return text
        with suppress(ValueError):
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
            if 0 < share < _AMBIGUOUS_SHARE:
                return share
        raise ValueError(f'give "auto", or a share above 0 and under {_AMBIGUOUS_SHARE}, such as 0.005 or "0.5%"')


class SourceSettings(SettingsModel):
    """`[sources]`: filters by channel. A line's error is 1 - its score."""

    drop: tuple[str, ...]
    max_error: UnitInterval
    worst_share: UnitInterval
    worst_shares: dict[str, UnitInterval]

    @property
    def are_filtered(self) -> bool:
        """Whether any of these settings can drop a line."""
        return self.max_error < 1 or bool(self.drop or self.worst_share or self.worst_shares)


class TranslationSettings(SettingsModel):
    """`[translations]`: which caption tracks in other languages become speech translation rows."""

    tracks: bool
    caption_times: bool
    targets: tuple[Language, ...]
    min_score: UnitInterval
    unchecked: bool

    def accepts(self, score: float | None) -> bool:
        """Return whether a translation with this score is kept. None means that nothing could check its meaning."""
        return self.unchecked if score is None else score >= self.min_score

    def wants(self, target: str) -> bool:
        """Return whether translations into the language `target` are kept."""
        return not self.targets or target in self.targets


class NoSpeechSettings(SettingsModel):
    """`[nospeech]`: the fraction of the non-speech regions that become windows."""

    share: UnitInterval


class UnlabelledSettings(SettingsModel):
    """`[unlabelled]`: whether speech without a usable caption is kept, for pre-training."""

    keep: bool


class RelabelSettings(SettingsModel):
    """`[relabel]`: pseudo-labelling of speech that has no usable caption."""

    model: str


class RestoreSettings(SettingsModel):
    """`[restore]`: restoring case and punctuation with a language model."""

    model: str
    prompt: str = Field(pattern=r"\{text\}")


class DedupSettings(SettingsModel):
    """`[dedup]`: removal of duplicates, and of text that overlaps a test set or a held-out split."""

    enabled: bool
    max_readings: int = Field(ge=1, le=100)
    overlap_words: int = Field(ge=2, le=100)


class SelectSettings(SettingsModel):
    """`[select]`: the most hours of labelled speech in each channel, in each language and in all."""

    max_channel_hours: Literal["all"] | float
    max_language_hours: Literal["all"] | float
    hours: Literal["all"] | float

    @field_validator("*", mode="before")
    @classmethod
    def _parse_hours(cls, value: object) -> object:
        text = str(value).strip().lower()
        if text == "all":
            return text
        with suppress(ValueError):
            if 0 < float(text) < math.inf:
                return float(text)
        raise ValueError('give "all", or a number of hours above 0, such as 100 or 0.5')

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by name, in the order in which they apply."""
        return {name: hours for name, hours in self if hours != "all"}


class SplitSettings(SettingsModel):
    """`[splits]`: the fraction of the channels in dev and in test, and the most hours of each per language."""

    dev: float = Field(ge=0, le=0.4)
    test: float = Field(ge=0, le=0.4)
    max_hours: float = Field(gt=0, le=1000)


class PackSettings(SettingsModel):
    """`[pack]`: how lines are packed into windows of at most 30 s."""

    filter_first: bool
    min_seconds: float = Field(ge=0, lt=30)


class OutputSettings(SettingsModel):
    """`[output]`: the audio codec and the size of a shard."""

    audio: Literal["flac", "opus"]
    shard_megabytes: float = Field(gt=0)


class Recipe(SettingsModel):
    """The validated, immutable settings of a build. Each attribute is one table of the recipe's TOML file.

    Get one from `load_recipe`, and derive others with `changed`:

        recipe = load_recipe("default").changed(filter={"min_score": 0.8})
    """

    input: InputSettings
    measure: MeasureSettings
    filter: FilterSettings
    sources: SourceSettings
    translations: TranslationSettings
    nospeech: NoSpeechSettings
    unlabelled: UnlabelledSettings
    relabel: RelabelSettings
    restore: RestoreSettings
    dedup: DedupSettings
    select: SelectSettings
    splits: SplitSettings
    pack: PackSettings
    output: OutputSettings

    @property
    def models(self) -> list[str]:
        """The names of the models that a build with this recipe needs. Only translations need the sentence encoder."""
        return [name for name in (*self.measure.models, self.relabel.model, self.restore.model) if name]

    def to_toml(self) -> str:
        """Return every setting as TOML text, which `load_recipe` can read back from a file."""
        return tomli_w.dumps(self.model_dump())

    def changed(self, **tables: Any) -> Recipe:
        """Return a copy with some settings replaced.

        Args:
            **tables: For each table, a dict of its new settings, such as `filter={"min_score": 0.8}`.

        Raises:
            UserError: A setting is unknown or its value is invalid.
        """
        return validate_recipe(merge_tables(self.model_dump(), tables), "The recipe")


def merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` applied. Nested tables are merged key by key."""
    merged = dict(base)
    for name, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = merge_tables(base[name], value) if both_tables else value
    return merged


def read_built_in(name: str) -> dict[str, Any]:
    """Return the tables of a built-in recipe, merged over the default's but not yet validated."""
    tables = tomllib.loads((resources.files("owsmith.schemas") / "recipes" / f"{name}.toml").read_text("utf-8"))
    return tables if name == "default" else merge_tables(read_built_in("default"), tables)


def _without_retired_settings(tables: dict[str, Any], source: str) -> dict[str, Any]:
    """Migrate the tables of an earlier release's recipe. A retired setting that was changed gets a warning."""
    migrated = dict(tables)
    for table, retired in _RETIRED_SETTINGS.items():
        if isinstance(settings := tables.get(table), dict):
            migrated[table] = {name: value for name, value in settings.items() if name not in retired}
            for name in (name for name, default in retired.items() if settings.get(name, default) != default):
                _log.warning("%s sets %s.%s, which is retired: set filter.max_label_error.", source, table, name)
    return migrated


def validate_recipe(tables: dict[str, Any], source: str) -> Recipe:
    """Turn tables into a `Recipe`, or raise a `UserError` whose message starts with `source`."""
    defaults = read_built_in("default")
    setting_names = [f"{table}.{name}" for table in defaults for name in defaults[table]]
    return validate_settings(Recipe, _without_retired_settings(tables, source), source, setting_names)
