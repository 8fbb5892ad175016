"""Copy a Kaldi data directory, whose tables must all agree on its utterances, speakers and recordings."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.pipeline.annotate.copies import ADDED_COLUMNS, Copies, Entries, open_text_copy
from owsmith.pipeline.annotate.verdicts import Verdict
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.parsing import read_keyed_lines, read_text_lines

_BY_UTTERANCE = re.compile(r"text([._].+)?|utt2.+|segments|(feats|vad)\.scp")
_BY_SPEAKER = re.compile(r"spk2.+|cmvn\.scp")
_BY_RECORDING = re.compile(r"wav\.scp|reco2.+")
_UNKEYED = re.compile(r"frame_shift|feats_type|audio_format")


def _owners(manifest: ManifestFile, name: str, good: DiskDict) -> Iterator[tuple[str, bool]]:
    """Yield the speaker or the recording that a table gives each good utterance."""
    for utterance, value in read_keyed_lines(manifest.sibling(name)):
        if value and good.get(utterance):
            yield value.split()[0], True


def _copy_table(path: str, copies: Copies, keys: DiskDict | None, good: DiskDict) -> None:
    """Copy a table whole, and with only the lines that have one of `keys`."""
    name = posixpath.basename(path)
    annotated_path, cleaned_path = (storage.join(posixpath.dirname(copy), name) for copy in copies)
    with open_text_copy(annotated_path) as annotated, open_text_copy(cleaned_path) as cleaned:
        for _, line in read_text_lines(path):
            annotated.write(f"{line}\n")
            key, *values = line.split()
            if keys is None or keys.get(key):
                cleaned.write(f"{' '.join([key, *filter(good.get, values)]) if name == 'spk2utt' else line}\n")


def _write_verdicts(verdicts: DiskDict, folder: str) -> None:
    for position, column in enumerate(ADDED_COLUMNS):
        with open_text_copy(storage.join(folder, f"utt2{column}")) as file:
            for utterance, verdict in verdicts.items():
                file.write(f"{utterance} {verdict[position] or 0.0}\n")


def copy_kaldi(manifest: ManifestFile, entries: Entries, copies: Copies) -> None:
    """Write the two copies of the directory whose wav.scp is `manifest`. Files that are no table are left out."""
    with ExitStack() as stack:
        verdicts = stack.enter_context(DiskDict((key, verdict) for key, (verdict, *_) in entries))
        good = stack.enter_context(DiskDict((key, not Verdict(*verdict).is_bad) for key, verdict in verdicts.items()))
        names = storage.list_folder(manifest.folder)[1]
        speakers, recordings = (
            stack.enter_context(DiskDict(_owners(manifest, name, good))) for name in ("utt2spk", "segments")
        )
        keys_by_name = {
            _BY_UTTERANCE: good,
            _BY_SPEAKER: speakers if "utt2spk" in names else None,
            _BY_RECORDING: recordings if "segments" in names else good,
            _UNKEYED: None,
        }
        for name in names:
            for pattern, keys in keys_by_name.items():
                if pattern.fullmatch(name):
                    _copy_table(manifest.sibling(name), copies, keys, good)
        _write_verdicts(verdicts, posixpath.dirname(copies.annotated))
