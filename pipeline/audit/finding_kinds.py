"""Define what the report says of each kind of finding, and the change to the recipe that it suggests."""

from collections.abc import Callable
from typing import Any, NamedTuple

from owsmith.schemas.recipe import RECOMMENDED_TEACHER, Recipe

# Findings are ranked by hours times weight. An hour of wrong labels matters more than an hour that is merely lost,
# and one that a build fixes by itself hardly matters.
_HARMFUL = 4.0
_LOST = 1.0
_MINOR = 0.25
_AUTO_FIXED = 0.02

_LOOSE_TARGET, _LOOSEST_TARGET = 0.01, 0.08


class FindingKind(NamedTuple):
    """What the report says about one kind of finding, and the recipe setting that bears on it."""

    title: str
    meaning: str
    fix: str
    weight: float
    setting: str | None = None
    # Gives the value to suggest from the one in force. `sources.drop` gets the affected channels instead.
    suggest: Callable[[Any], Any] = lambda value: value

    def change(self, recipe: Recipe, channel_ids: list[str]) -> dict[str, Any] | None:
        """Return the tables that this finding suggests, or None if they would leave the recipe as it is."""
        if not self.setting:
            return None
        table, name = self.setting.split(".")
        old = recipe.model_dump(mode="json")[table][name]
        new = list(dict.fromkeys([*old, *channel_ids])) if self.setting == "sources.drop" else self.suggest(old)
        return None if new == old else {table: {name: new}}


def _looser_target(target: float | str) -> float:
    return _LOOSE_TARGET if isinstance(target, str) else max(min(2 * target, _LOOSEST_TARGET), target)


_LATTICE_SETTING = ("measure.method", lambda _: "lattice")
_RELABEL_SETTING = ("relabel.model", lambda model: model or RECOMMENDED_TEACHER)
_RESTORE_SETTING = ("restore.model", lambda model: model or "google/flan-t5-base")
_RELABEL_FIX = "A build drops them. A model can transcribe that speech instead."
_RETIME_FIX = "A build times them by the speech, and nothing is lost."
_RESTORE_FIX = "A build keeps them as they are. A language model can restore case and punctuation."
_DEDUP_FIX = "A build keeps only the best copy."

FINDING_KINDS = {
    "unrelated_captions": FindingKind(
        "Captions that belong to other audio",
        "Hardly a line of these tracks is spoken in their recording. A model trained on them learns to make text up.",
        _RELABEL_FIX,
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "wrong_lines": FindingKind(
        "Wrong lines", "The models hear other words where these lines stand.", _RELABEL_FIX, _HARMFUL, *_RELABEL_SETTING
    ),
    "reworded_lines": FindingKind(
        "Condensed or reworded lines",
        "These lines seem only partly what was said: words are left out or changed, as subtitlers do to save room.",
        _RELABEL_FIX,
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "doubtful_lines": FindingKind(
        "Lines dropped in doubt",
        "These failed only narrowly. Many are right, and they are not counted as bad.",
        "Listen to a few. A looser target for label error keeps them, and some wrong lines too.",
        _LOST,
        "filter.max_label_error",
        _looser_target,
    ),
    "unspoken_lines": FindingKind(
        "Extra lines that nobody speaks",
        "There is no speech for these lines, which teaches a model to insert words.",
        "A build drops them, and keeps the speech round them.",
        _HARMFUL,
        *_LATTICE_SETTING,
    ),
    "missing_lines": FindingKind(
        "Speech with its captions missing",
        "No line covers this speech. Inside a window it teaches a model to delete words.",
        "A build cuts it out. A model can transcribe it instead.",
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "translated_captions": FindingKind(
        "Captions in another language than the speech",
        "These lines are translations, or belong to another language's audio. They are no transcripts.",
        "A build makes translation rows of those that keep time with the voice, and drops the rest.",
        _HARMFUL,
        "translations.caption_times",
        lambda _: True,
    ),
    "wrong_language_tag": FindingKind(
        "Wrong language tags",
        "The text and the speech agree on another language than these files claim.",
        "A build corrects the tag.",
        _LOST,
        *_LATTICE_SETTING,
    ),
    "unlicensed": FindingKind(
        "Unlicensed recordings",
        "Their metadata shows no licence that the recipe permits.",
        "A build drops them unheard. Name another licence in input.licenses only if you hold the rights.",
        _LOST,
    ),
    "duplicates": FindingKind(
        "Duplicate recordings",
        "These are re-uploads or excerpts of audio that another recording has.",
        _DEDUP_FIX,
        _LOST,
        "dedup.enabled",
        lambda _: True,
    ),
    "shared_passages": FindingKind(
        "Passages that stand twice",
        "Part of each is audio that stands elsewhere too, such as a channel's repeated intro.",
        _DEDUP_FIX,
        _LOST,
        "dedup.enabled",
        lambda _: True,
    ),
    "repeated_text": FindingKind(
        "Text that is read many times",
        "More voices read these words than the recipe keeps.",
        "Keep more readings, if that is what the corpus is for.",
        _LOST,
        "dedup.max_readings",
        lambda readings: 10 * readings,
    ),
    "split_leaks": FindingKind(
        "Leaks between splits",
        "This text or audio stands in dev or test as well, so scores there would flatter a model.",
        "A build keeps it in the held-out split alone.",
        _HARMFUL,
    ),
    "test_overlap": FindingKind(
        "Overlap with a test set",
        "These lines stand in a test set that was named with --exclude.",
        "Give the build the same --exclude.",
        _HARMFUL,
    ),
    "low_scores": FindingKind(
        "Lines under the recipe's limits on the score",
        "They are more likely right than wrong, but miss the minimum score, the target for label error or a quantile.",
        "The curve under Scores shows what each minimum costs. The ledger's rule names the limit.",
        _LOST,
        "filter.min_score",
        lambda _: 0.0,
    ),
    "dropped_sources": FindingKind(
        "Sources that the recipe drops",
        "The recipe names them, or their error is over its limit.",
        "To keep them, change sources.drop or sources.max_error.",
        _LOST,
    ),
    "unwanted": FindingKind(
        "Lines that the build was told to leave out",
        "Their language or kind is unwanted, they are over a limit on hours, or a filter or a person dropped them.",
        "The outcomes under Hours say which.",
        _LOST,
    ),
    "masked_words": FindingKind(
        "Lines with a masked word",
        "A word is starred out or marked as inaudible, so the label would lack it.",
        _RELABEL_FIX,
        _LOST,
        *_RELABEL_SETTING,
    ),
    "unverifiable": FindingKind(
        "Speech that no model could check",
        "The captions may be right, but neither the aligner nor the witness knows the language well enough.",
        "A build drops them. Name an aligner for the language in measure.aligners.",
        _LOST,
    ),
    "no_captions": FindingKind(
        "Recordings without usable captions",
        "They have no track, or one that is empty, unreadable or far too long.",
        "A model can transcribe them.",
        _LOST,
        *_RELABEL_SETTING,
    ),
    "broken_files": FindingKind(
        "Broken files",
        "The audio or its metadata is missing, cut short or unreadable.",
        "No setting mends that. The ledger's detail says what is wrong with each: fetch it again.",
        _LOST,
    ),
    "unpackable": FindingKind(
        "Right lines that fit no window",
        "They are over 30 s, too short, or have no pause to cut in.",
        "Shorter windows win some of them back.",
        _MINOR,
        "pack.min_seconds",
        lambda seconds: min(seconds, 0.5),
    ),
    "machine_captions": FindingKind(
        "Captions that a machine made, by their look",
        "They are marked automatic, roll up the screen, or have one case or no punctuation. "
        "Whisper's authors found that such text holds a model back.",
        "A build keeps their right lines. The whisper recipe drops them all.",
        _MINOR,
        "filter.machine_captions",
        lambda _: False,
    ),
    "shifted_captions": FindingKind(
        "Captions with a time offset",
        "They are shown seconds before or after they are spoken.",
        _RETIME_FIX,
        _AUTO_FIXED,
        *_LATTICE_SETTING,
    ),
    "drifting_captions": FindingKind(
        "Captions that drift",
        "Their clock runs at another speed than the audio's.",
        _RETIME_FIX,
        _AUTO_FIXED,
        *_LATTICE_SETTING,
    ),
    "untimed_captions": FindingKind(
        "Untimed captions", "They are plain text.", _RETIME_FIX, _AUTO_FIXED, *_LATTICE_SETTING
    ),
    "markup": FindingKind(
        "Captions decorated with markup",
        "They hold tags, sound cues or speakers' names.",
        "A build removes those, under any recipe.",
        _AUTO_FIXED,
    ),
    "bad_sources": FindingKind(
        "Sources that are often wrong",
        "So many of their lines are wrong that those which pass may be too.",
        "Listen to a few, and drop the sources whole if you agree.",
        _MINOR,
        "sources.drop",
    ),
    "spoken_punctuation": FindingKind(
        "Sources with spoken punctuation",
        "They write marks as words, such as COMMA and PERIOD. WSJ's taught OWSM to do so, and tripled its error there.",
        "A build keeps the lines in which those words are spoken. Drop the sources.",
        _HARMFUL,
        "sources.drop",
    ),
    "stray_characters": FindingKind(
        "Sources with stray characters",
        "Their text has signs that nobody says, often from a wrong encoding.",
        "A build keeps those signs. Mend the files, or drop the sources.",
        _LOST,
        "sources.drop",
    ),
    "all_capitals": FindingKind(
        "Sources in all capitals",
        "A model that sees mixed styles writes in one at random.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
    "no_capitals": FindingKind(
        "Sources without capitals",
        "A model that sees mixed styles writes in one at random.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
    "no_punctuation": FindingKind(
        "Sources without punctuation",
        "A model learns from them to leave it out.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
}
