"""Read licences and splits from Hugging Face dataset cards. A card applies to the files in and below its folder."""

import posixpath
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml
from fsspec.utils import glob_translate

from owsmith.io import storage
from owsmith.io.corpus import is_corpus
from owsmith.io.text_files import open_text
from owsmith.pipeline.ingest.metadata_fields import stated_licenses, stated_splits
from owsmith.schemas.licenses import UNKNOWN

CARD_NAME = "README.md"
_MAX_LEVELS_ABOVE_INPUT = 3  # an input may be a dataset's data/<language>/<split>/
_TOP_LEVEL_KEY = re.compile(r"^(?=[^\s#\]}-])", re.M)

# Each split's name, with a pattern for the paths of its files relative to the card's folder.
SplitPatterns = tuple[tuple[str, re.Pattern[str]], ...]


class DatasetCard(NamedTuple):
    """The licences and splits that one folder's README.md states."""

    licenses: frozenset[str] = frozenset()
    splits: SplitPatterns = ()
    is_owsmith_corpus: bool = False  # such a card is only a summary: each row of the corpus has its own licence


def _read_front_matter(path: str) -> str:
    """Return the YAML between the `---` lines at the top of a Markdown file."""
    lines = []
    is_inside = False
    with open_text(path) as file:
        for line in file:
            stripped = line.lstrip("\ufeff").rstrip()
            if is_inside and stripped != "---":
                lines.append(line)
            elif not is_inside and stripped.strip() == "---":
                is_inside = True
            elif stripped:
                break
    return textwrap.dedent("".join(lines))


def _read_entries(path: str) -> list[dict[Any, Any]]:
    """Parse the top-level entries of a card that mention a licence or data files.

    Each is parsed alone, so that a mistake in another entry, or a repeated key, cannot hide a licence.
    """
    try:
        front_matter = _read_front_matter(path)
    except FileNotFoundError, PermissionError:
        return [{"license": UNKNOWN}]
    entries = []
    for entry in _TOP_LEVEL_KEY.split(front_matter):
        if re.search("licen[cs]|data_files", entry, re.I):
            try:
                parsed = yaml.safe_load(entry)
            except yaml.YAMLError, ValueError, RecursionError:
                parsed = None
            key, _, value = entry.partition(":")
            entries.append(parsed if isinstance(parsed, dict) else {key: value})
    return entries


def _mappings_under(mappings: list[dict[Any, Any]], key: str) -> list[dict[Any, Any]]:
    """Return the mappings that are listed under `key` in any of `mappings`."""
    children = []
    for mapping in mappings:
        if isinstance(mapping.get(key), list):
            children += [item for item in mapping[key] if isinstance(item, dict)]
    return children


def _split_patterns(entries: list[dict[Any, Any]]) -> SplitPatterns:
    """Compile the globs under `configs` and `data_files` into one pattern for each split."""
    patterns = defaultdict(list)
    for data_files in _mappings_under(_mappings_under(entries, "configs"), "data_files"):
        paths = data_files.get("path")
        for glob in paths if isinstance(paths, list) else [paths]:
            if not isinstance(glob, str):
                continue
            for split in stated_splits(data_files):
                with suppress(ValueError):  # a glob that `datasets` would refuse too
                    patterns[split].append(glob_translate(posixpath.normpath(glob)))
    return tuple((split, re.compile("|".join(regexes))) for split, regexes in patterns.items() if regexes)


def _card_from_listing(folder: str, folders: list[str], names: list[str]) -> DatasetCard | None:
    """Read the card of a folder whose sub-folders and file names are known. Return None if it has none."""
    if is_corpus(folders, names):
        return DatasetCard(is_owsmith_corpus=True)
    card_names = [name for name in names if name.casefold() == CARD_NAME.casefold()]
    if not card_names:
        return None
    entries = []
    for name in card_names:
        entries += _read_entries(storage.join(folder, name))
    return DatasetCard(frozenset(stated_licenses(entries)), _split_patterns(entries))


def _find_card(folder: str, root: str) -> DatasetCard | None:
    """Read the card of a folder that has not been listed. Return None if it has none."""
    with suppress(PermissionError):  # a folder above the input may be another user's
        if storage.is_file_above(storage.join(folder, CARD_NAME), root):
            return _card_from_listing(folder, *storage.list_folder(folder))
    return None


def _folder_and_parents(root: str, folder: str) -> Iterator[str]:
    """Yield a folder and its parents, up to a few levels above the input, or above itself if it lies outside."""
    depth = folder.removeprefix(root).count("/") if folder.startswith(f"{root}/") else 0
    for _ in range(depth + _MAX_LEVELS_ABOVE_INPUT + 1):
        yield folder
        parent = posixpath.dirname(folder)
        if parent == folder or parent.endswith(":"):
            return
        folder = parent


@dataclass
class DatasetCards:
    """The dataset cards of some folders. It caches them, so that each is read once."""

    _by_folder: dict[str, DatasetCard | None] = field(default_factory=dict)

    def add_listing(self, folder: str, folders: list[str], names: list[str]) -> None:
        """Read the card of a folder that has been listed, which saves asking the storage whether it has one."""
        if self._by_folder.get(folder) is None:
            self._by_folder[folder] = _card_from_listing(folder, folders, names)

    def applying_to(self, root: str, folder: str) -> DatasetCards:
        """Return only the cards that apply to a folder. Cards above an owsmith corpus do not apply within it."""
        applicable = {}
        for ancestor in _folder_and_parents(root, folder):
            if ancestor not in self._by_folder:
                self._by_folder[ancestor] = _find_card(ancestor, root)
            card = applicable[ancestor] = self._by_folder[ancestor]
            if card and card.is_owsmith_corpus:
                break
        return DatasetCards(applicable)

    @property
    def licenses(self) -> frozenset[str]:
        """The licences that any of these cards states."""
        return frozenset[str]().union(*(card.licenses for card in self._by_folder.values() if card))

    @property
    def owsmith_corpus(self) -> str | None:
        """The folder of the owsmith corpus that one of these cards belongs to, if any does."""
        for folder, card in self._by_folder.items():
            if card and card.is_owsmith_corpus:
                return folder
        return None

    def splits(self, root: str, path: str) -> set[str]:
        """Return the splits that list a file. Cards above the input are ignored, since the user chose that part."""
        splits = set[str]()
        for folder, card in self._by_folder.items():
            if card and f"{folder}/".startswith(f"{root}/"):
                relative_path = path.removeprefix(f"{folder}/")
                splits.update(split for split, pattern in card.splits if pattern.match(relative_path))
        return splits
