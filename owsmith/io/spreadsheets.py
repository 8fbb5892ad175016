"""Keep text in a CSV file from being run as a formula by a spreadsheet."""

import re

_FORMULA_START = r"'*[=+@\t\r-]"


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return re.sub(rf"^(?={_FORMULA_START})", "'", cell)


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return re.sub(rf"^'(?={_FORMULA_START})", "", cell)
