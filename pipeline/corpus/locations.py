"""Remember where a corpus's inputs and evidence cache are, without writing local paths into the corpus.

A corpus is meant to be published, so it lists only adjacent folders, by relative path. The full list is kept in the
user's XDG state folder.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress

import xxhash

from owsmith.io import storage
from owsmith.io.corpus import HIDDEN_FOLDER

INPUTS, EVIDENCE = "inputs", "evidence"

_ADJACENT_PATH = re.compile(r"\.\.(/[^/]+)?")  # the corpus's parent folder, or a sibling
_MAX_LOCATIONS = 1000


def _public_list_path(corpus: str, kind: str, hidden_folder: str) -> str:
    return storage.join(corpus, hidden_folder, f"{kind}.json")


def _private_list_path(corpus: str, kind: str) -> str:
    state = storage.absolute(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    name = xxhash.xxh3_128_hexdigest(os.fsencode(storage.real_path(corpus)))
    return storage.join(state, "owsmith", name, f"{kind}.json")


def _read_list(list_path: str) -> list[str]:
    """Return the paths in a JSON list, or none if the file is missing or invalid."""
    try:
        return [str(path) for path in json.loads(storage.read_bytes(list_path))]
    except FileNotFoundError, NotADirectoryError, PermissionError, ValueError, TypeError:
        return []


def read_locations(corpus: str, kind: str, hidden_folder: str = HIDDEN_FOLDER) -> list[str]:
    """Return the input or evidence folders (as `kind` says) that builds into a corpus have used, newest first."""
    locations = _read_list(_private_list_path(corpus, kind))
    # A corpus is untrusted, so its own list may not point to another file system. Nor may it name a distant evidence
    # folder, because a takedown erases files there.
    for path in _read_list(_public_list_path(corpus, kind, hidden_folder)):
        if kind == EVIDENCE and not _ADJACENT_PATH.fullmatch(path):
            continue
        if "://" not in corpus + path:
            locations.append(storage.absolute(storage.join(corpus, path)))
        elif "://" in corpus and path.startswith(corpus.partition("//")[0]):
            locations.append(path)
    return list(dict.fromkeys(locations))


def record_locations(corpus: str, kind: str, paths: Iterable[str], hidden_folder: str = HIDDEN_FOLDER) -> None:
    """Add `paths` to the front of a corpus's remembered input or evidence folders."""
    locations = list(dict.fromkeys([*paths, *read_locations(corpus, kind, hidden_folder)]))[:_MAX_LOCATIONS]
    with suppress(OSError):  # a home folder that cannot be written loses only this list
        storage.write_bytes(_private_list_path(corpus, kind), json.dumps(locations).encode())
    relative = [posixpath.relpath(path, corpus) for path in locations if "://" not in corpus + path]
    storage.write_bytes(
        _public_list_path(corpus, kind, hidden_folder),
        json.dumps(list(filter(_ADJACENT_PATH.fullmatch, relative))).encode(),
    )
