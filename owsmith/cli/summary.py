"""What a finished build prints."""

import posixpath

import pyarrow.parquet as pq
from rich import box
from rich.console import Console
from rich.table import Column, Table

from owsmith.pipeline import storage
from owsmith.schemas.corpus import SPLITS, Manifest
from owsmith.schemas.reasons import KEPT


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _table(first: str, *figures: str) -> Table:
    return Table(first, *(Column(name, justify="right") for name in figures), box=box.SIMPLE_HEAD)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.3f}"


def print_summary(manifest: Manifest, out: str) -> None:
    total = manifest.input_seconds
    reasons = _table("outcome", "hours", "share", "recordings")
    for reason in dict.fromkeys([KEPT, *manifest.seconds, *manifest.faults]):
        seconds = manifest.seconds.get(reason, 0.0)
        reasons.add_row(reason, _hours(seconds), f"{seconds / (total or 1):.1%}", str(manifest.faults.get(reason, "")))
    reasons.add_row("input", _hours(total), "", str(manifest.recordings), style="bold")
    languages = _table("language", *(f"{split} hours" for split in SPLITS))
    for language, splits in manifest.kept.items():
        languages.add_row(language, *(_hours(splits.get(split, 0.0)) for split in SPLITS))
    console = _console()
    if manifest.windows:
        console.print(f"{manifest.windows:,} windows are in {out}", soft_wrap=True)
        console.print(languages)
    else:
        console.print(f"Nothing was kept: {posixpath.join(out, 'ledger')} says why for each recording.", soft_wrap=True)
    console.print(reasons)


def print_demo(manifest: Manifest, out: str) -> None:
    corpus = posixpath.join(out, "corpus")
    found = Table("recording", Column("kept", justify="right"), "dropped", box=box.SIMPLE_HEAD)
    with storage.open_to_read(storage.join(storage.absolute(corpus), "ledger/recordings/part-000000.parquet")) as file:
        for row in pq.read_table(file).to_pylist():
            dropped = [f"{part['reason']} {part['seconds']:.0f} s" for part in row["dropped"] if part["seconds"] >= 1]
            found.add_row(row["file"], f"{row['kept_seconds']:.0f} of {row['duration']:.0f} s", ", ".join(dropped))
    _console().print(
        f"The sample is in {posixpath.join(out, 'raw')}. Its voices are synthetic, and its faults planted.",
        soft_wrap=True,
    )
    _console().print(found)
    print_summary(manifest, corpus)
