"""Read the transcribed clips that the universal aligner is trained and tested on."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from owsmith.io.audio import decode
from owsmith.language.codes import to_iso639_3
from owsmith.schemas.recording import Span


class Clip(NamedTuple):
    """One utterance."""

    samples: np.ndarray
    text: str
    language: str


def read_clips(folder: Path, is_wanted: Callable[[dict[str, Any]], bool]) -> dict[str, list[Clip]]:
    """Return the wanted rows of a folder's `clips.jsonl`, by language.

    A row has `path`, `language`, `text` and `duration`, and `start` if its file holds other clips too.
    """
    rows_by_file = defaultdict(list)
    for row in map(json.loads, (folder / "clips.jsonl").read_bytes().splitlines()):
        if is_wanted(row):
            rows_by_file[row["path"]].append(row)
    clips = defaultdict(list)
    for path, rows in rows_by_file.items():
        with decode(str(folder / path)) as audio:
            for row in rows:
                start, language = row.get("start", 0.0), to_iso639_3(row["language"])
                clips[language].append(Clip(audio.clip(Span(start, start + row["duration"])), row["text"], language))
    return dict(clips)
