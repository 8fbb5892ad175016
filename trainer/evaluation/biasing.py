"""Read a list of rare words, and build prompts from it to test contextual biasing."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from owsmith.io import storage
from owsmith.io.text_files import decode_text
from owsmith.language.normalise import normalised_words
from owsmith.schemas.errors import UserError

_ENTRIES_PER_PROMPT = 30
_MAX_FILE_BYTES = 2**24


def _read_entries(file: storage.StrPath) -> list[str]:
    path = storage.absolute(file)
    if not storage.is_file(path):
        raise UserError(f"{file} is not a file: name one with a rare word on each line.")
    if storage.file_info(path)["size"] > _MAX_FILE_BYTES:
        raise UserError(f"{file} is over {_MAX_FILE_BYTES >> 20} MB: name a list of words.")
    return re.split(r"[\r\n,]", decode_text(storage.read_bytes(path)))


class BiasingList:
    """A list of rare words and names. An entry may have several words.

    It is made from the entries themselves, or from a file in which line breaks or commas separate them.
    """

    def __init__(self, entries: storage.StrPath | Sequence[str]) -> None:
        if isinstance(entries, str) or not isinstance(entries, Sequence):
            entries = _read_entries(entries)
        self._entries = sorted({entry.strip() for entry in entries} - {""})
        if not self._entries:
            raise UserError("The list of rare words is empty: give one on each line.")
        self.entries_by_word = cache(self._entries_by_word)

    def _entries_by_word(self, language: str) -> dict[str, list[str]]:
        """Map each normalised word to the entries that contain it."""
        entries = defaultdict(list)
        for entry in self._entries:
            for word in normalised_words(entry, language):
                entries[word].append(entry)
        return dict(entries)

    def prompt(self, reference: list[str], language: str, seed: int) -> str:
        """Return the entries that occur in `reference`, shuffled among random distractors as in the published tests."""
        rng = random.Random(seed)
        words = set(reference)
        candidates = {entry for word in words for entry in self.entries_by_word(language).get(word, ())}
        spoken = sorted(entry for entry in candidates if words.issuperset(normalised_words(entry, language)))
        distractors = rng.sample(self._entries, min(_ENTRIES_PER_PROMPT, len(self._entries)))
        entries = list(dict.fromkeys(spoken + distractors))[: max(_ENTRIES_PER_PROMPT, len(spoken))]
        return ", ".join(rng.sample(entries, len(entries)))
