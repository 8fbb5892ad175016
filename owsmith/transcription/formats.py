"""Format a transcript as plain text, JSON, SRT, WebVTT, CTM or a TextGrid."""

import html
import json
import posixpath
from dataclasses import asdict, replace

from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import TRANSCRIPT_FORMATS, Segment, Transcript
from owsmith.schemas.units import Seconds
from owsmith.transcription.textgrid import format_textgrid


def _timestamp(time: Seconds, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"


def _txt(transcript: Transcript) -> str:
    return transcript.text + "\n"


def _srt(transcript: Transcript) -> str:
    # SRT has no escapes. A word joiner, which is invisible, keeps players from reading text as a tag or a timing line.
    escapes = str.maketrans({"<": "<\u2060", "{": "{\u2060", ">": "\u2060>"})
    return "".join(
        f"{number}\n{_timestamp(start, ',')} --> {_timestamp(end, ',')}\n{text.translate(escapes)}\n\n"
        for number, (start, end, text, _) in enumerate(transcript.segments, start=1)
    )


def _vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_timestamp(start, '.')} --> {_timestamp(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text, _ in transcript.segments
    )


def _ctm(transcript: Transcript) -> str:
    # Whitespace parts the fields, so none may hold any. A line that starts with `;;` is a comment.
    name = "_".join(posixpath.splitext(transcript.audio)[0].lstrip(";").split()) or "-"
    name = name.encode(errors="backslashreplace").decode()
    return "".join(
        f"{name} 1 {start:.3f} {end - start:.3f} {''.join(text.split())}\n" for start, end, text in transcript.words
    )


def _json(transcript: Transcript) -> str:
    fields = asdict(transcript)
    for name in ("segments", "words"):
        fields[name] = [item._asdict() for item in fields[name]]
    # A file's name may hold bytes that are not UTF-8, and Python's escapes for those are also valid JSON.
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def check_format(name: str) -> str:
    """Return the canonical name of a transcript format, or raise `UserError` if there is no such format."""
    canonical = name.strip().lower()
    if canonical not in TRANSCRIPT_FORMATS:
        raise UserError(f"There is no format {name}: choose one of {', '.join(TRANSCRIPT_FORMATS)}.")
    return canonical


def format_transcript(transcript: Transcript, format: str = "txt", *, by_word: bool = False) -> str:
    """Format a transcript as the contents of a file.

    Args:
        transcript: A result of `transcribe` or `align`.
        format: `txt` or `json`, which take one line each, the subtitle formats `srt` or `vtt`, or `ctm` or
            `textgrid`, which are for word times.
        by_word: Whether subtitles have a cue for each word, and not for each segment.

    Returns:
        The formatted text.

    Raises:
        UserError: If the format is unknown.
    """
    formatters = {"txt": _txt, "json": _json, "srt": _srt, "vtt": _vtt, "ctm": _ctm, "textgrid": format_textgrid}
    format = check_format(format)
    if by_word and format in ("srt", "vtt"):
        transcript = replace(transcript, segments=tuple(Segment(*word) for word in transcript.words))
    return formatters[format](transcript)
