"""List a split's clips as a Kaldi-style data folder for ESPnet's OWSM recipes, and as NeMo manifests."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.io.text_files import read_json_lines
from owsmith.language.codes import to_iso639_3
from owsmith.pipeline.corpus.audio_files import json_line
from owsmith.pipeline.corpus.files import write_lines
from owsmith.pipeline.corpus.folder import CorpusFolder
from owsmith.schemas.corpus import UNLABELLED, CorpusFile, Row
from owsmith.schemas.units import TIMESTAMP_RESOLUTION, WINDOW_SECONDS, Seconds

# OWSM's tokenizer would take `<na>` or `<0.00>` in a label for a token. It leaves ‹ and › unchanged.
_REPLACE_ANGLE_BRACKETS = str.maketrans("<>＜＞﹤﹥", "‹›‹›‹›")


def _escape_label(text: str | None) -> str:
    """Make text safe for a Kaldi `text` file and OWSM's tokenizer. Empty text becomes `<na>`."""
    words = (text or "").translate(_REPLACE_ANGLE_BRACKETS).split()
    return " ".join("# 0" if word == "#0" else word for word in words) or "<na>"  # Kaldi reserves #0


def _timestamp_token(time: Seconds) -> str:
    return f"<{min(round(time / TIMESTAMP_RESOLUTION) * TIMESTAMP_RESOLUTION, WINDOW_SECONDS):.2f}>"


def _owsm_entry(row: Row, corpus: str) -> tuple[str, dict[str, str]]:
    """Return a clip's utterance id, and its value in each file of the data folder."""
    language = to_iso639_3(row["source_lang"])
    task = f"st_{to_iso639_3(row['target_lang'])}" if row["task"] == "st" else row["task"]
    key = f"{row['id'].removesuffix(f'_{task}')}_{language}_{task}"
    timed = "".join(
        f"{_timestamp_token(segment['start'])} {_escape_label(segment['text'])}{_timestamp_token(segment['end'])}"
        for segment in row["segments"]
    )
    return key, {
        "wav.scp": storage.join(corpus, row["audio_filepath"]),
        "text": f"<{language}><{task}>{timed}",
        "text.prev": _escape_label(row["prev_text"]),
        "text.ctc": _escape_label(row["transcript"]),
        "utt2spk": key,
        "spk2utt": key,
    }


def _write_espnet(rows: Iterable[Row], split: str, corpus: str, work: str) -> Iterator[CorpusFile]:
    """Write a split's data folder, sorted by utterance id."""
    # ESPnet's preprocessor needs a language and a task before every target, and silence has neither.
    with DiskDict(_owsm_entry(row, corpus) for row in rows if row["task"] != "nospeech") as entries:
        for name in next(entries.items())[1]:
            lines = (f"{key} {entry[name]}\n".encode() for key, entry in entries.items())
            yield write_lines(work, f"espnet/{split}/{name}", "espnet", lines)


def _nemo_line(row: Row) -> bytes:
    """Return a clip's line of a NeMo manifest, with the prompt fields of multitask models."""
    is_punctuated = bool(re.search(r"[.,!?。，、।؟]", row["text"]))
    prompt = {"taskname": "ast" if row["task"] == "st" else "asr", "pnc": "yes" if is_punctuated else "no"}
    return json_line(row | prompt | {"audio_filepath": f"../{row['audio_filepath']}", "lang": row["target_lang"]})


def _write_nemo(rows: Callable[[], Iterator[Row]], split: str, work: str) -> Iterator[CorpusFile]:
    """Write a split's NeMo manifests. Each call of `rows` starts a new pass over the clips."""
    # Each task has a separate file, because NeMo's ASR recipes would take a translation for a transcript.
    for task, name in (("asr", split), ("st", f"{split}.st"), ("nospeech", f"{split}.nospeech"), (UNLABELLED, split)):
        if any(row["task"] == task for row in rows()):
            yield write_lines(
                work, f"nemo/{name}.jsonl", "nemo", (_nemo_line(row) for row in rows() if row["task"] == task)
            )


def write_espnet_and_nemo(
    indexes: tuple[str, Iterable[CorpusFile]], formats: Iterable[str], folder: CorpusFolder
) -> list[CorpusFile]:
    """Write one split's ESPnet and NeMo files into the work folder. `indexes` is the split and its clip indexes.

    A clip index that is not in the staging area is unchanged, and is read from the corpus.
    """
    split, index_files = indexes
    paths = sorted(file.path for file in index_files)

    def rows() -> Iterator[Row]:
        for path in paths:
            for row in read_json_lines(folder.locate(path)):
                yield row | {"audio_filepath": storage.join(posixpath.dirname(path), row["audio_filepath"])}

    files: list[CorpusFile] = []
    if "espnet" in formats and split != UNLABELLED:
        files += _write_espnet(rows(), split, folder.path, folder.work)
    if "nemo" in formats:
        files += _write_nemo(rows, split, folder.work)
    return [replace(file, split=split) for file in files]
