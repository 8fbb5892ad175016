"""Turn the result of a public function into JSON, as `--json` prints it."""

from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from owsmith.schemas.crawl import CrawlSummary


def to_json(result: object) -> Any:
    """Return a result as plain lists, dicts and values."""
    if isinstance(result, CrawlSummary):
        videos = [
            {"outcome": outcome, "reason": reason or None, "videos": count}
            for (outcome, reason), count in result.videos.items()
        ]
        result = asdict(result) | {"videos": videos, "planned": [video._asdict() for video in result.planned]}
    return to_jsonable_python(result, inf_nan_mode="null")
