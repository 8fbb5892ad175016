"""Render the report as one self-contained HTML page.

Jinja escapes every value, and the page's content security policy allows no request.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2

from owsmith.pipeline.audit.report import Report
from owsmith.schemas.label_error import format_label_error
from owsmith.schemas.reasons import KEPT, MISLABELLED, Reason
from owsmith.schemas.units import Seconds

_MAX_MATRIX_LANGUAGES = 20
_MAX_NAME_CHARACTERS = 120


def format_hours(amount: float) -> str:
    """Format a number of hours as hours, minutes or seconds, whichever suits its size."""
    if amount >= 100:
        return f"{amount:,.0f} h"
    if amount >= 1:
        return f"{amount:.1f} h"
    if amount >= 1 / 60:
        return f"{amount * 60:.1f} min"
    return f"{amount * 3600:.0f} s"


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage, without rounding a positive one to 0."""
    if fraction is None:
        return "–"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def _format_timestamp(time: Seconds) -> str:
    minutes, seconds = divmod(int(time), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def colour_class(outcome: str) -> str:
    """Return the CSS class that colours an outcome."""
    if outcome in MISLABELLED:
        return "wrong"
    classes: dict[str, str] = {KEPT: "kept", Reason.UNCAPTIONED_SPEECH: "bare", Reason.NO_SPEECH: "quiet"}
    return classes.get(outcome, "other")


def _commonest_languages(rows: list[Report], column: str) -> list[str]:
    totals: dict[str, float] = defaultdict(float)
    for row in rows:
        totals[row[column]] += row["hours"]
    return sorted(totals, key=lambda language: -totals[language])[:_MAX_MATRIX_LANGUAGES]


def _confusion_matrix(rows: list[Report], column: str) -> dict[str, Any]:
    """Tabulate hours by the tagged language (down) and the identified one (across). Rare languages become "other".

    `column` is `read` for text language ID, or `heard` for audio language ID.
    """
    rows = [row for row in rows if row["tagged"]]
    tags = _commonest_languages(rows, "tagged")
    identified = _commonest_languages(rows, column)
    cells: dict[tuple[str, str], float] = defaultdict(float)
    for row in rows:
        tag = row["tagged"] if row["tagged"] in tags else "other"
        language = row[column] if row[column] in identified else "other"
        cells[tag, language] += row["hours"]
    order = [*tags, *(language for language in identified if language not in tags), "other"]
    used_down, used_across = {tag for tag, _ in cells}, {language for _, language in cells}
    return {
        "down": [name for name in order if name in used_down],
        "across": [name for name in order if name in used_across],
        "cells": dict(cells),
    }


def _side_by_side(left_rows: list[Report], right_rows: list[Report], key: str) -> list[tuple[Report, Report, Report]]:
    """Outer-join two tables on `key`, as `(either row, left row, right row)`. A missing row is an empty dict."""
    left = {row[key]: row for row in left_rows}
    right = {row[key]: row for row in right_rows}
    return [(row, left.get(name, {}), right.get(name, {})) for name, row in (left | right).items()]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _read_page_file(name: str) -> str:
    return (resources.files("owsmith.pipeline.audit") / "page" / name).read_text("utf-8")


def render_page(report: Report, clip_audio: Mapping[int, bytes]) -> str:
    """Return the report's HTML. `clip_audio` has MP3 files by their index in the report's `clips`."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_page_file),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "hours": format_hours,
        "percent": format_percent,
        "label_error": format_label_error,
        "clock": _format_timestamp,
        "colour": colour_class,
        "count": "{:,}".format,
        "words": lambda name: name.replace("_", " "),
        "name": lambda text: (text or "unknown")[:_MAX_NAME_CHARACTERS],
    }
    script = _read_page_file("page.js")
    return environment.get_template("report.html").render(
        report=report,
        clip_audio={index: _base64(content) for index, content in clip_audio.items()},
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        style=_read_page_file("page.css"),
        confusion_matrix=_confusion_matrix,
        side_by_side=_side_by_side,
    )
