"""Add up tables of counts from many workers."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


def add_up(tables: Iterable[dict[Any, int]]) -> dict[Any, int]:
    """Whole numbers, whose sum is the same in any order. A plain dict, since that is what Beam hands on."""
    total: Counter[Any] = Counter()
    for table in tables:
        total.update(table)
    return dict(total)
