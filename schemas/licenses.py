"""Licence names, as sites and people write them, in one spelling."""

import re

UNSPECIFIED = "unspecified"  # the user's own files
UNKNOWN = "unknown"  # a download whose metadata names no licence

_FILLER = re.compile(
    r"creative ?commons(\.org)?|https?|www|licen[sc]es?|reuse allowed|international|unported|generic|universal"
    r"|dedication|legalcode|deed(\.\w+)?|\b(cc|mark|the)\b"
)
_TERMS = {
    "by": "attribution",
    "nc": r"non\W?commercial",
    "sa": r"share\W?alike",
    "nd": r"no\W?deriv\w*( works)?",
    "zero": "cc0",
    "pd": r"public\W?domain|pdm",
}
_VERSION = re.compile(r"-\d\.\d$")


def normalise_license(text: str) -> str:
    """`CC-BY`, `CC-BY-NC-4.0`, `CC0` or `public-domain`. A text with any word beyond those stays as it is."""
    rest = _FILLER.sub(" ", text.casefold())
    for term, spelling in _TERMS.items():
        rest = re.sub(spelling, f" {term} ", rest)
    versions = re.findall(r"\d\.\d", rest)
    terms = set(re.findall(r"[^\W_]+", re.sub(r"\d\.\d", " ", rest)))
    if terms in ({"zero"}, {"zero", "pd"}):
        return "CC0"
    if terms == {"pd"}:
        return "public-domain"
    if "by" in terms and terms <= {"by", "nc", "sa", "nd"}:
        return "-".join(["CC", *(term.upper() for term in _TERMS if term in terms), *versions[:1]])
    return text.strip() or UNKNOWN


def is_permitted(license: str, permitted: tuple[str, ...]) -> bool:
    """A permitted licence without a version stands for all of its versions."""
    return license in permitted or _VERSION.sub("", license) in permitted
