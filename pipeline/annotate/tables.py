"""Copy a table with a header, such as Common Voice's, line for line."""

from itertools import chain, islice, pairwise

from owsmith.io.text_files import open_text
from owsmith.pipeline.annotate.copies import ADDED_COLUMNS, Copies, Entries, open_text_copy
from owsmith.pipeline.ingest.formats.tables import TableLayout
from owsmith.pipeline.ingest.manifests import ManifestFile


def _with_cells(text: str, cells: list[str], separator: str) -> str:
    """Add cells to the end of a row's text, before its line break and any blank lines."""
    row = text.rstrip("\n")
    return separator.join([row, *cells]) + (text[len(row) :] or "\n")


def copy_table(manifest: ManifestFile, entries: Entries, copies: Copies) -> None:
    """Write a table's two copies. A row that is no entry, such as a repeated header, stays in both."""
    layout = TableLayout.of(manifest)
    with (
        open_text(manifest.path) as lines,
        open_text_copy(copies.annotated) as annotated,
        open_text_copy(copies.cleaned) as cleaned,
    ):
        head = "".join(islice(lines, layout.header_line))
        annotated.write(_with_cells(head, list(ADDED_COLUMNS), layout.separator))
        cleaned.write(head)
        lines_read, (entry_line, verdicts) = layout.header_line, next(entries, (0, []))
        for (number, cells), (next_number, _) in pairwise(chain(layout.rows(manifest.path), [(0, [])])):
            text = "".join(islice(lines, next_number - 1 - lines_read if next_number else None))
            lines_read = next_number - 1
            if number != entry_line:
                annotated.write(text)
                cleaned.write(text)
                continue
            (verdict,), missing_cells = verdicts, [""] * (len(layout.headings) - len(cells))
            score = "" if verdict.score is None else str(verdict.score)
            annotated.write(_with_cells(text, [*missing_cells, verdict.name, score], layout.separator))
            cleaned.write("" if verdict.is_bad else text)
            entry_line, verdicts = next(entries, (0, []))
