"""Normalise licence names, however sites and people write them, and compare licences."""

import re
from collections.abc import Iterable
from functools import lru_cache

UNSPECIFIED = "unspecified"  # nothing states a licence, as is usual for the user's own files
UNKNOWN = "unknown"  # a download whose metadata names no licence

# Words that do not tell one Creative Commons licence from another.
_FILLER_WORDS = re.compile(
    r"creative\W?commons(\.org)?|https?|www|(public )?licen[sc]e[sd]?|reuse allowed|international|unported|generic"
    r"|universal|dedication|\b(cc|mark|the|under|version)\b"
)
# The tail of a creativecommons.org URL.
_URL_TAIL = re.compile(r"(legalcode|deed)(\.[\w-]+)?|\?ref=\S*")
# Up to 3.0, each licence was ported to many jurisdictions with the same terms. Their codes are listed one by one, so
# that a term such as `sa` is not taken for a country.
_JURISDICTION = re.compile(
    r"(?<=\d\.\d)\W+(a[rtu]|b[egr]|c[ahlnorz]|d[ek]|e[cegs]|f[ir]|g[rt]|h[kru]|i[elnt]|igo|jp|kr|lu|m[ktxy]|n[loz]"
    r"|p[ehlrt]|r[os]|s[egi]|t[hw]|u[gks]|v[en]|za|usa|united states|australia|austria|brazil|canada|france|germany"
    r"|italy|japan|netherlands|new zealand|poland|scotland|spain|switzerland)\b"
)
# The spelt-out form of each term.
_TERM_SPELLINGS = {
    "by": "attribution",
    "nc": r"non\W?commercial",
    "sa": r"share\W?alike",
    "nd": r"no\W?deriv\w*( works)?",
    "zero": r"cc\W?0",
    "pd": r"public\W?domain|pdm",
}
_VERSION_SUFFIX = re.compile(r"-\d\.\d$")
_RECOGNISED_NAME = re.compile(r"CC-BY(-NC)?(-SA)?(-ND)?(-\d\.\d)?|CC0|public-domain")
# The Hub refuses a card with a version that it does not list.
_HUB_LICENSE = re.compile(r"CC-BY((-NC)?(-SA|-ND)?-4\.0|(-SA|-NC|-NC-ND|-NC-SA)?-3\.0|(-NC|-NC-SA)?-2\.0|-2\.5)")
_LIST_SEPARATOR = re.compile(r"[,;|+&\n]|\s(?:and|or|/)\s", re.I)


def _separate_terms(text: str) -> str:
    """Return the text in lower case, with spaces between its terms and its version written as `4.0`."""
    text = _URL_TAIL.sub(" ", text.casefold()).replace("_", " ")
    text = re.sub(r"\bcc(?=by)|(?<=by)(?=nc|sa|nd)|(?<=nc)(?=sa|nd)|(?<=by|nc|sa|nd)(?=\d)|\bv\.?(?=\d)", " ", text)
    text = re.sub(r"\b([1-4])[-, ]([05])\b", r"\1.\2", text)
    return re.sub(r"(?<![\w.])([1-4])(?![\w.])", r"\1.0", text)


def normalise_license(text: str) -> str:
    """Return a licence's canonical name, such as `CC-BY`, `CC-BY-NC-4.0`, `CC0` or `public-domain`.

    A text with any word that those licences do not explain is returned as it is, apart from white space. A blank text
    gives `unknown`.
    """
    rest = _separate_terms(text)
    for term, spelling in _TERM_SPELLINGS.items():
        rest = re.sub(spelling, f" {term} ", rest)
    rest = _FILLER_WORDS.sub(" ", _JURISDICTION.sub(" ", rest))
    versions = re.findall(r"\d\.\d", rest)
    terms = set(re.findall(r"[^\W_]+", re.sub(r"\d\.\d", " ", rest)))
    if terms in ({"zero"}, {"zero", "pd"}):
        return "CC0"
    if terms == {"pd"}:
        return "public-domain"
    if "by" in terms and terms <= {"by", "nc", "sa", "nd"}:
        return "-".join(["CC", *(term.upper() for term in _TERM_SPELLINGS if term in terms), *versions[:1]])
    # Arrow takes only valid Unicode, which a JSON string need not be.
    return " ".join(text.encode("utf-8", "backslashreplace").decode().split()) or UNKNOWN


def is_recognised(license: str) -> bool:
    """Return whether a normalised name is that of a Creative Commons licence or of the public domain."""
    return bool(_RECOGNISED_NAME.fullmatch(license))


@lru_cache(maxsize=1024)
def license_names(text: str) -> tuple[str, ...]:
    """Return the normalised licences in a text, which may list several, as `CC-BY-4.0; CC0` does.

    The text counts as a list only if every item is recognised.
    """
    names = tuple(normalise_license(piece) for piece in _LIST_SEPARATOR.split(text) if piece.strip())
    return names if names and all(map(is_recognised, names)) else (normalise_license(text),)


def _strictness(license: str) -> tuple[bool | str, ...]:
    """Return a sort key that grows with a licence's strictness.

    A named but unrecognised licence is the strictest, since it may forbid anything. `unknown` and `other` rank below
    any name. Among licences with equal terms, one that can be linked to (CC0, or one with a version) ranks higher.
    """
    terms = license.split("-")
    is_named = license.casefold() not in (UNKNOWN, "other")
    is_linkable = license == "CC0" or bool(_VERSION_SUFFIX.search(license))
    conditions = "NC" in terms, "ND" in terms, "SA" in terms, "BY" in terms
    return is_named, not is_recognised(license), *conditions, is_linkable, license


def strictest_license(licenses: Iterable[str]) -> str:
    """Return the most restrictive of some normalised licences."""
    return max(licenses, key=_strictness)


def hub_license(license: str) -> str:
    """Return the Hugging Face Hub's identifier for a normalised licence. `cc` stands for the rest of that family."""
    if license in (UNSPECIFIED, UNKNOWN):
        return "unknown"
    if license == "CC0":
        return "cc0-1.0"
    if _HUB_LICENSE.fullmatch(license):
        return license.lower()
    return "cc" if license.startswith("CC-BY") and is_recognised(license) else "other"


def is_permitted(license: str, permitted: tuple[str, ...]) -> bool:
    """Return whether a normalised licence is permitted. A permitted name without a version covers all versions."""
    return license in permitted or _VERSION_SUFFIX.sub("", license) in permitted
