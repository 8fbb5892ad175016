"""Clean a cue's text into a label: keep what is spoken as it was written, and remove the rest."""

import html
import unicodedata
from typing import NamedTuple

import regex

from owsmith.language.words import CJK, join_texts
from owsmith.pipeline.text.masked_words import normalise_masks

_RUBY = regex.compile(r"<(rt|rp)(?:\.[^\s<>]{0,60})?>[^<]{0,200}(?:</\1>)?", regex.I)
_FURIGANA = regex.compile(r"(?<=\p{Han})[(（《][\p{Hiragana}\p{Katakana}ー]{1,20}[)）》]")
_PUNCTUATION_TAG = regex.compile(r"\s*<(COMMA|PERIOD|QUESTIONMARK|EXCLAMATIONPOINT)>")  # GigaSpeech's
_MARK_OF_TAG = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_LINE_BREAK = regex.compile(r"<br\s*/?>|\\[Nn](?!\p{Ll})|\[br\]", regex.I)
_TAG = regex.compile(
    r"</?[A-Za-z][\w.:#-]{0,60}(?:\s[^<>]{0,300})?/?>|<\d[\d:.]{3,20}>|<\|[^<>]{0,40}\|>|\{[^{}]{0,300}\}"
)
_SOUND_TAG = regex.compile(
    r"\[[^\[\]]{0,300}\]|【[^【】]{0,300}】|(?<!\S)(?:\*+|\*{1,2} )\p{L}[^*\n]{2,60}(?<!\s\p{L})\*+(?!\S)"
)
_PARENTHESES = regex.compile(r"\([^()]{0,300}\)|（[^（）]{0,300}）")
# Joiners are kept: Persian and the Indic scripts spell with them.
_INVISIBLE = regex.compile(r"[[\p{Cf}\p{Cs}\p{Cc}\uFE0F]--[\u200C\u200D\s]]", regex.V1)
_EMOJI_OR_NOTE = regex.compile(
    r"[♩♪♫♬\p{Emoji_Modifier}\p{Regional_Indicator}]|(?![©®™‼⁉])\p{Extended_Pictographic}\u200D?"
)
_TURN_BOUNDARY = regex.compile(r"\n|>{2,}|(?<=[.?!…。？！؟।][\"'”’»]{0,3}\s{1,3})(?=[-‐–—]\s?\D)")
_SENTENCE_END = regex.compile(r"[.?!…。？！؟।][\"'”’»]?$")
_DIALOGUE_DASH = regex.compile(r"^\s*(?:[-‐–—―]+(?!\d)|[>#](?=\s))\s*")
# Broadcasters' marks for a voice off screen, for narration, for music and for a sentence that goes on in the next cue.
_BROADCAST_MARKS = regex.compile(
    r"^[\s\0]*[≪≫＜＞～〜]+|[→➡⇒＞]+$|(?<=[。？！])≫$|^[〈《](?=.*[。？！][〉》]$)|(?<=[。？！])[〉》]$"
)
_SPEAKER_IN_CAPITALS = regex.compile(r"^\p{Lu}[\p{Lu}\p{M}\d.'’#& -]{0,30}(?:\s?:(?!\d|//)|：)\s*")
_NAME = r"[\p{Lu}\p{Lo}][\p{L}\p{M}.'’-]{0,20}"
_SPEAKER_NAME = regex.compile(rf"^{_NAME}(?: (?:{_NAME}|#?\d{{1,2}})){{0,2}}(?:\s?:(?!\d|//)|[：≫])\s*")
# Any few words before a colon may be a name too, but only the rest of the track or the audio can tell.
_PREFIX = regex.compile(r"^([^\s:：≫。、!?！？]{1,24}(?: [^\s:：≫!?]{1,24}){0,4})(?:\s?:(?!\d|//)|[：≫])\s*")
_VOICE_TAG = regex.compile(r"<v(?:\.[^\s<>]{0,60})?\s+([^<>]{1,100})>")
_NAME_IN_PARENTHESES = regex.compile(r"^[(（]([\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー・]{1,12})[)）]\s*\S")
_NOTE = regex.compile(r"[♩♪♫♬🎵🎶](?![～〜])|^\s*#\s")  # with a wave, a Japanese note stands for background music
# A NUL stands where a sound tag or a parenthesis was removed, so that the spacing around it can be repaired.
_REMOVED_BEFORE_PUNCTUATION = regex.compile(r"\s*\0[\s\0]*(?=[,.!?;:])")
_REMOVED_IN_UNSPACED_TEXT = regex.compile(rf"(?<=[{CJK}、，。])\0+(?=[{CJK}、，。])")
_REMOVED_BEFORE_COLON = regex.compile(r"^[\s\0]*\0\s*[:：]")


class Label(NamedTuple):
    """A cue's cleaned text, without and with the optional words that only the audio can confirm.

    Attributes:
        text: The text without parentheses or a name before a colon.
        fuller: The text with those optional words, which the aligner chooses if they are spoken.
    """

    text: str
    fuller: str


def strip_markup(raw: str) -> str:
    """Remove tags, ruby annotations, readings and invisible characters, and decode HTML entities."""
    text = _PUNCTUATION_TAG.sub(lambda tag: _MARK_OF_TAG[tag[1]], raw.replace("\0", ""))
    for _ in range(2):  # converters often escape a file twice
        text = _LINE_BREAK.sub("\n", _RUBY.sub("", text))
        text = html.unescape(_TAG.sub("", text))
    return _FURIGANA.sub("", _INVISIBLE.sub("", _TAG.sub("", text)))


def _tidy_fragment(fragment: str) -> str:
    """Remove dialogue dashes and broadcast marks, and close up the spacing around text that was removed."""
    fragment = _REMOVED_BEFORE_COLON.sub("", _DIALOGUE_DASH.sub("", _BROADCAST_MARKS.sub("", fragment.strip())))
    fragment = _REMOVED_IN_UNSPACED_TEXT.sub("", _REMOVED_BEFORE_PUNCTUATION.sub("", fragment)).replace("\0", " ")
    return _DIALOGUE_DASH.sub("", " ".join(fragment.split()))


def _spoken_text(text: str, drop_optional: bool) -> str:
    """Remove sound tags, dialogue dashes and speaker labels in capitals, and join the lines.

    With `drop_optional`, also remove parentheses, and a name before a colon at the start of a speaker's turn.
    """
    text = _SOUND_TAG.sub("\0", normalise_masks(_EMOJI_OR_NOTE.sub(" ", text)))
    if drop_optional:
        text = _PARENTHESES.sub("\0", text)
    kept: list[str] = []
    fragments = _TURN_BOUNDARY.split(text.strip())
    for index, raw_fragment in enumerate(fragments):
        starts_turn = not kept or _DIALOGUE_DASH.match(raw_fragment) or _SENTENCE_END.search(kept[-1])
        fragment = _tidy_fragment(raw_fragment)
        if drop_optional or not fragment.isupper():
            fragment = _SPEAKER_IN_CAPITALS.sub("", fragment)
        if drop_optional and starts_turn:
            without_name = _SPEAKER_NAME.sub("", fragment)
            is_last = index == len(fragments) - 1
            if without_name or not is_last:  # with nothing after it, "Also:" is no speaker's name
                fragment = without_name
        if fragment:
            kept.append(fragment)
    return unicodedata.normalize("NFC", join_texts(kept))


def clean_text(raw: str) -> Label:
    """Remove markup, entities, sound tags, speaker labels and dialogue dashes. Keep case, punctuation and digits.

    A word that is bleeped or marked as inaudible becomes `***`.

    Args:
        raw: A cue's text, as the caption file has it.

    Returns:
        The cleaned text as `text`, and as `fuller` a version that keeps parentheses and a name before a colon.
    """
    text = strip_markup(raw)
    return Label(_spoken_text(text, drop_optional=True), _spoken_text(text, drop_optional=False))


def split_prefix(label: str) -> tuple[str, str]:
    """Return the few words before a colon at a label's start, if more follow, and the rest of the label."""
    match = _PREFIX.match(label)
    if not match or match.end() == len(label):
        return "", label
    return match[1], _DIALOGUE_DASH.sub("", label[match.end() :])


def speaker_name(raw: str) -> str:
    """Return the speaker that a WebVTT voice tag or a cue's start names, or "" if there is none or several."""
    names = set(map(html.unescape, _VOICE_TAG.findall(raw)))
    if not names:
        text = strip_markup(raw).strip()
        names = {match[1] for match in [_NAME_IN_PARENTHESES.match(text)] if match}
        for fragment in _TURN_BOUNDARY.split(_PARENTHESES.sub("\0", _SOUND_TAG.sub("\0", text))):
            # A name may have the row to itself.
            names.add(split_prefix(_tidy_fragment(fragment) + " …" * ("\n" in text))[0])
        names.discard("")
    return names.pop().strip() if len(names) == 1 else ""


def is_sung(raw: str) -> bool:
    """Return whether a cue is marked as lyrics, by music notes or by the `#` that stands for them."""
    return bool(_NOTE.search(strip_markup(raw)))
