"""Group a recording's lines into windows of at most 30 s."""

from owsmith.schemas.records import Span
from owsmith.schemas.units import WINDOW_SECONDS


def fill_windows(spans: dict[int, Span]) -> list[list[int]]:
    """OWSM's rule: add lines while they fit, whatever lies between them."""
    windows: list[list[int]] = []
    for index, span in spans.items():
        if windows and span.end - spans[windows[-1][0]].start <= WINDOW_SECONDS:
            windows[-1].append(index)
        else:
            windows.append([index])
    return windows
