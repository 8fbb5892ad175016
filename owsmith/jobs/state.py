"""Remember what each step of a job last ran on, so that a step is skipped until that changes."""

import json
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from owsmith.io import storage
from owsmith.io.corpus import is_corpus_folder
from owsmith.pipeline.ingest.archives import recording_fingerprint
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.discover import find_manifests
from owsmith.schemas.errors import check_format_version

STATE_FOLDER = ".owsmith-job"
JOB_VERSION = 1


def digest(*values: object) -> str:
    """Return a hash of some settings and stamps."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True, default=repr).encode())


def _stamps(path: str, skipped_folder: str) -> Iterator[str]:
    """Yield what changes when anything at a path does. No audio is read."""
    if not storage.is_folder(path):
        yield storage.file_fingerprint(path)
        return
    for folder, folders, names in storage.walk(path, denied=[]):
        # A corpus's manifest has the checksums of all its files.
        folders[:] = (
            [] if is_corpus_folder(folder) else [n for n in folders if storage.join(folder, n) != skipped_folder]
        )
        for file in (storage.join(folder, name) for name in names if not name.startswith(".")):
            if storage.is_file(file):
                yield f"{file.removeprefix(path)} {storage.file_fingerprint(file)}"


def stamp_paths(values: list[Any], skipped_folder: str = "") -> str:
    """Return a hash of the files and folders that any of some arguments name, apart from one folder within them."""
    hashed = xxhash.xxh3_64()
    for value in values:
        for text in value if isinstance(value, list | tuple) else [value]:
            path = storage.absolute(text) if text and isinstance(text, str) else ""
            for stamp in _stamps(path, skipped_folder) if path and storage.exists(path) else ():
                hashed.update(ascii(stamp).encode())
    return hashed.hexdigest()


def stamp_listed_audio(inputs: storage.Paths, columns: dict[Any, str], skipped_folder: str) -> str:
    """Return a hash of the stamps of the audio that the inputs' manifests list, which may lie anywhere."""
    paths = [path for path in storage.absolute_paths(inputs) if storage.exists(path) and not is_corpus_folder(path)]
    hashed = xxhash.xxh3_64()
    for manifest in find_manifests(paths, columns):
        if not manifest.path.startswith(f"{skipped_folder}/"):
            for utterance in read_utterances(manifest):
                hashed.update(recording_fingerprint(utterance.recording).encode())
    return hashed.hexdigest()


class JobState:
    """A file for each finished step, with hashes of its input and its output, and its result."""

    def __init__(self, out: str) -> None:
        self._folder = Path(out, STATE_FOLDER)

    def _read(self, step: str) -> dict[str, Any]:
        path = self._folder / f"{step}.json"
        try:
            stored = json.loads(path.read_bytes())
            check_format_version(path, stored["format_version"], JOB_VERSION)
        except FileNotFoundError, ValueError, KeyError, TypeError:  # the step can always be run again
            return {}
        return stored

    def run_if_changed(
        self, step: str, inputs: object, run: Callable[[], Any], stamp_output: Callable[[], str]
    ) -> tuple[Any, bool]:
        """Call `run`, unless it has finished on the same `inputs` and its output is as it left it.

        Returns its result, which must be JSON, and whether it was called.
        """
        input_digest, stored = digest(inputs, version("owsmith")), self._read(step)
        if stored.get("input") == input_digest and stored["output"] == stamp_output():
            return stored["result"], False
        result = run()
        stored = {"format_version": JOB_VERSION, "input": input_digest, "output": stamp_output(), "result": result}
        storage.write_bytes(str(self._folder / f"{step}.json"), json.dumps(stored).encode())
        return result, True
