"""Count the files of the inputs that nothing reads, so that a build's summary can name them."""

import posixpath
from collections.abc import Iterable

import msgspec

from owsmith.io import storage
from owsmith.pipeline.ingest.discover import OtherFile
from owsmith.pipeline.ingest.parsing import escape_surrogates
from owsmith.schemas.corpus import UnreadFiles


def key_by_kind(file: OtherFile) -> tuple[str, UnreadFiles]:
    """Return a file's suffix, or `/` for a folder that may not be read, with a count of one."""
    kind = "/" if file.name.endswith("/") else posixpath.splitext(file.name)[1].lower()
    path = posixpath.join(file.folder.removeprefix(file.root).strip("/"), file.name)
    return escape_surrogates(kind), UnreadFiles(1, escape_surrogates(path))


def add_up(counts: Iterable[UnreadFiles]) -> UnreadFiles:
    """Return the sum of some counts, with the example that sorts first."""
    counted = [each for each in counts if each.files]
    return UnreadFiles(sum(each.files for each in counted), min((each.example for each in counted), default=""))


def write_report(by_kind: dict[str, UnreadFiles], path: str) -> None:
    storage.write_bytes(path, msgspec.json.encode(by_kind))


def read_report(path: str) -> dict[str, UnreadFiles]:
    """Return the counts that `write_report` stored, the largest first."""
    by_kind = msgspec.json.decode(storage.read_bytes(path), type=dict[str, UnreadFiles])
    return dict(sorted(by_kind.items(), key=lambda item: (-item[1].files, item[0])))
