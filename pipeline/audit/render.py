"""The report as one self-contained page. Jinja escapes every value, and the page's policy allows no request."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2

from owsmith.pipeline.audit.report import Report
from owsmith.schemas.reasons import KEPT, MISLABELLED, Reason
from owsmith.schemas.units import Seconds

_MATRIX_LANGUAGES = 20
_LONGEST_NAME = 120


def hours(amount: float) -> str:
    """In the unit that suits it."""
    if amount >= 1:
        return f"{amount:,.0f} h" if amount >= 100 else f"{amount:.1f} h"
    return f"{amount * 60:.1f} min" if amount >= 1 / 60 else f"{amount * 3600:.0f} s"


def percent(share: float | None) -> str:
    return "–" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _clock(time: Seconds) -> str:
    minutes, seconds = divmod(int(time), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _tone(outcome: str) -> str:
    """The colour of an outcome."""
    if outcome in MISLABELLED:
        return "wrong"
    tones: dict[str, str] = {KEPT: "kept", Reason.UNCAPTIONED_SPEECH: "bare", Reason.NO_SPEECH: "quiet"}
    return tones.get(outcome, "other")


def _matrix(rows: list[Report], across: str) -> dict[str, Any]:
    """Hours by the language claimed and the one found. The rarest of each are merged."""

    def commonest(way: str) -> list[str]:
        totals: dict[str, float] = defaultdict(float)
        for row in rows:
            totals[row[way]] += row["hours"]
        return sorted(totals, key=lambda name: -totals[name])[:_MATRIX_LANGUAGES]

    rows = [row for row in rows if row["tagged"]]
    down, found, cells = commonest("tagged"), commonest(across), defaultdict[tuple[str, str], float](float)
    for row in rows:
        cells[
            row["tagged"] if row["tagged"] in down else "other", row[across] if row[across] in found else "other"
        ] += row["hours"]
    order = [*down, *(name for name in found if name not in down), "other"]
    sides = ([name for name in order if any(key[side] == name for key in cells)] for side in (0, 1))
    return dict(zip(("down", "across"), sides, strict=True)) | {"cells": dict(cells)}


def _side_by_side(ours: list[Report], theirs: list[Report], key: str) -> list[tuple[Report, Report, Report]]:
    """Each row of either, with its figures on each side; those are empty where a side lacks it."""
    own, other = ({row[key]: row for row in rows} for rows in (ours, theirs))
    return [(row, own.get(name, {}), other.get(name, {})) for name, row in (own | other).items()]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def render_page(report: Report, sounds: Mapping[int, bytes]) -> str:
    folder = resources.files("owsmith.pipeline.audit") / "page"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"hours": hours, "percent": percent, "clock": _clock, "tone": _tone}
    environment.filters |= {"count": "{:,}".format, "words": lambda name: name.replace("_", " ")}
    environment.filters["name"] = lambda text: (text or "unknown")[:_LONGEST_NAME]
    script, style = ((folder / name).read_text("utf-8") for name in ("page.js", "page.css"))
    return environment.get_template("report.html").render(
        report=report,
        sounds={number: _base64(content) for number, content in sounds.items()},
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        style=style,
        matrix=_matrix,
        side_by_side=_side_by_side,
    )
