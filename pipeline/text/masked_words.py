"""Find the places where a transcriber left a spoken word out, because it was bleeped or could not be made out."""

import regex

_MASK = "***"
_NOT_MADE_OUT = (
    r"inaudib\w+|inaud[ií]v\w+|(un|in)intell?[ie]gi\w+|indistinct\w*|indiscernible|unclear|incompr[eé]\w+|garbled"
    r"|bl?eep\w*|censor\w+|censur\w+|zensiert|expletive\w*|crosstalk|unverständlich|onverstaanbaar|ohörbart"
    r"|niezrozumia\w+|nesrozumiteln\w+|anlaşılmıyor|неразборчиво|нерозбірливо|нецензурн\w+|聞き取[れり]\w*|[听聽]不清\w*"
)
# YouTube's `[ __ ]`, a note in brackets, the LDC's `(( ))`, and a blank.
_MARKS_OF_MASK = regex.compile(
    rf"[\[(（【]\s*(?:[_?？]+|(?:{_NOT_MADE_OUT})[^\[\]()（）【】<>]{{0,30}})\s*[\])）】]|\(\(\s*\)\)|(?<!\S)_{{2,}}(?!\w)",
    regex.I,
)
# A single star counts only near a word's start, since German has one in `Lehrer*innen`.
_MASKED_WORD = regex.compile(r"[*＊]{2}|\p{L}_{2}|\b\p{L}{1,2}[*#@]+\p{Ll}+\b(?!\.\w)|[#@$%&*][#@$%&!*]{2}")


def normalise_masks(text: str) -> str:
    """Replace each note that stands for unwritten speech with `***`, so that cleaning does not remove it."""
    return _MARKS_OF_MASK.sub(_MASK, text)


def has_masked_word(text: str) -> bool:
    """Return whether a cleaned text has a word that is masked, wholly or in part."""
    return bool(_MASKED_WORD.search(text))
