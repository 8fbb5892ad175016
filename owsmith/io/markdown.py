"""Write the Markdown of dataset cards and model cards."""

import re


def escape_markdown(text: str) -> str:
    """Escape a name from the user or the input, so that Markdown shows it as plain text."""
    return re.sub(r"[^\w .-]", lambda match: f"&#{ord(match[0])};", text)


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Return a table of cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
