"""Open the two copies of a manifest, and name what is added to the annotated one."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TextIO

from owsmith.io import storage
from owsmith.io.text_files import compression_of
from owsmith.pipeline.annotate.verdicts import Verdict

ADDED_COLUMNS = ("owsmith_verdict", "owsmith_score")

# Each entry that a manifest's reader yields utterances for, in order: its number or key, and the verdict on each.
Entries = Iterator[tuple[Any, list[Verdict]]]


class Copies(NamedTuple):
    """The paths of a file's two copies."""

    annotated: str
    cleaned: str


def added_fields(verdict: Verdict) -> dict[str, Any]:
    """Return the fields that a row gains."""
    return dict(zip(ADDED_COLUMNS, verdict, strict=True))


@contextmanager
def open_text_copy(path: str) -> Iterator[TextIO]:
    """Open a file to write UTF-8 text into, compressed if its name says so."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(storage.open_to_write(path))
        if compress := compression_of(path):
            file = stack.enter_context(compress(file, "wb"))
        text = io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="")
        yield text
        text.detach()  # it flushes, and leaves the closing to the stack
