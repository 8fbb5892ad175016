"""Write the transcripts of `transcribe` and `align`, to files or to standard output."""

import posixpath
import sys
from collections import Counter
from collections.abc import Iterable

import typer

import owsmith
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import Transcript

_SUFFIXES = {"textgrid": "TextGrid"}  # Praat and the Montreal Forced Aligner look for this spelling


def check_stream_format(format: str, files: int) -> None:
    """Raise `UserError` if the transcripts of so many files cannot follow one another on standard output."""
    if format in ("srt", "vtt", "textgrid") and files > 1:
        raise UserError(f"The format {format} needs a file for each recording: name a folder with --out.")


def check_unused(path: str) -> str:
    """Return a path, or raise `UserError` if it exists: it may be the captions that came with the audio."""
    from owsmith.io import storage

    if storage.exists(path):
        raise UserError(f"{path} is there already: remove it, or name another folder.")
    return path


def output_paths(media_names: list[str], out: str, format: str) -> list[str]:
    """Return the transcript's path in `out` for each media file, refusing paths that collide or exist already."""
    from owsmith.io import storage

    names = [f"{posixpath.splitext(name)[0]}.{_SUFFIXES.get(format, format)}" for name in media_names]
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise UserError(f"Two files would both be written to {name}: write them into different folders.")
    return [check_unused(storage.join(storage.absolute(out), name)) for name in names]


def write_transcripts(
    transcripts: Iterable[Transcript], paths: list[str], format: str, by_word: bool, verb: str
) -> None:
    """Write each transcript to its path, or to standard output if there are none. Exit with 1 if any has an error."""
    from owsmith.io import storage

    failed = False
    for index, transcript in enumerate(transcripts):
        content = owsmith.format_transcript(transcript, format, by_word=by_word).encode()
        if transcript.error:
            failed = True
            print(f"owsmith: {transcript.audio} was not {verb}: {transcript.error}.", file=sys.stderr)
        elif missing := transcript.unaligned:
            example = f'"{missing[0]:.60}"'
            print(f"owsmith: Lines not found in {transcript.audio}: {len(missing)}, as {example}", file=sys.stderr)
        if not paths:
            sys.stdout.buffer.write(content)
            sys.stdout.flush()
        elif not transcript.error:
            storage.write_bytes(paths[index], content)
    if failed:
        raise typer.Exit(1)
