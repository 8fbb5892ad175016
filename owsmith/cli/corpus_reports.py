"""Print the results of `build`, `crawl`, `verify`, `takedown` and `demo`."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow.parquet as pq
from rich import box
from rich.table import Column, Table

from owsmith.cli.tables import new_console, new_table
from owsmith.io import storage
from owsmith.io.corpus import ledger_part_names, read_manifest
from owsmith.schemas.corpus import Manifest
from owsmith.schemas.crawl import CrawlSummary
from owsmith.schemas.label_error import format_label_error
from owsmith.schemas.reasons import KEPT, UNUSABLE_CAPTIONS, Reason
from owsmith.schemas.recipe import RECOMMENDED_TEACHER

if TYPE_CHECKING:
    from owsmith.pipeline.takedown.run import TakedownReport

_MIN_SHOWN_DROP_SECONDS = 1


def _format_hours(seconds: float) -> str:
    return f"{seconds / 3600:,.3f}"


def _printable(text: str | None) -> str:
    """Replace control characters with spaces, since a title or file name could hold terminal escape codes."""
    return "".join(char if char.isprintable() else " " for char in text or "")


def _language_table(manifest: Manifest) -> Table:
    table = new_table("language", *(f"{split} hours" for split in manifest.splits), "label error")
    for language, seconds_by_split in manifest.kept.items():
        hours = [_format_hours(seconds_by_split.get(split, 0.0)) for split in manifest.splits]
        error = manifest.label_error_by_language.get(language)
        table.add_row(language, *hours, f"{error.estimate:.2%}" if error else "")
    return table


def _outcome_table(manifest: Manifest) -> Table:
    total = manifest.input_seconds
    table = new_table("outcome", "hours", "share", "recordings")
    for outcome in dict.fromkeys([KEPT, *manifest.seconds, *manifest.faults]):
        seconds = manifest.seconds.get(outcome, 0.0)
        share = f"{seconds / (total or 1):.1%}"
        table.add_row(outcome, _format_hours(seconds), share, str(manifest.faults.get(outcome, "")))
    table.add_row("input", _format_hours(total), "", str(manifest.recordings), style="bold")
    return table


def _uncaptioned_notes(manifest: Manifest) -> list[str]:
    """Say why recordings were not pseudo-labelled or, if that is off, how much it has to work on."""
    if manifest.recipe["relabel"]["model"]:
        causes = manifest.not_pseudo_labelled.items()
        return [f"Not pseudo-labelled, in {count:,} recordings: {_printable(cause)}." for cause, count in causes]
    seconds = sum(manifest.seconds.get(reason, 0.0) for reason in (Reason.UNCAPTIONED_SPEECH, *UNUSABLE_CAPTIONS))
    if seconds < _MIN_SHOWN_DROP_SECONDS:
        return []
    return [
        f"{_format_hours(seconds)} hours have no captions. To transcribe them, add --pseudo-label {RECOMMENDED_TEACHER}"
    ]


def _unread_notes(manifest: Manifest) -> Iterator[str]:
    """Name each kind of file that the inputs have and the build did not read."""
    for suffix, unread in manifest.unread.items():
        others = "folders that you may not read" if suffix == "/" else f"{suffix} files".strip()
        more = f", and {unread.files - 1:,} more {others}" if unread.files > 1 else ""
        yield _printable(f"Not read: {unread.example}{more}")


def print_build(manifest: Manifest, out: str) -> None:
    """Print the hours kept by language and split, what changed since the previous build, and the hours by outcome."""
    console = new_console()
    if manifest.windows:
        console.print(f"{manifest.windows:,} windows are in {out}", soft_wrap=True)
        console.print(_language_table(manifest))
    if manifest.estimated_label_error is not None and (interval := manifest.estimated_label_error_interval):
        console.print(f"Estimated label error: {format_label_error(manifest.estimated_label_error, interval)}")
    for name, change in manifest.changes.items():
        console.print(f"{name.capitalize()}: {_format_hours(change.seconds)} h in {change.recordings:,} recordings")
    for test_set in manifest.exclusions:
        console.print(f"Kept out: {_printable(test_set.name)}, with {test_set.sentences:,} sentences", soft_wrap=True)
    for language, seconds_by_target in manifest.translated.items():
        amounts = [f"{_format_hours(seconds)} h to {target}" for target, seconds in seconds_by_target.items()]
        console.print(f"Translated from {language}: {', '.join(amounts)}")
    console.print(_outcome_table(manifest))
    for note in (*_uncaptioned_notes(manifest), *_unread_notes(manifest)):
        console.print(note, soft_wrap=True)
    if Reason.PIPE_REFUSED in manifest.faults:
        console.print(
            "A manifest gives commands for its audio. None was run: give --allow-pipes if you trust it.", soft_wrap=True
        )


def print_crawl(summary: CrawlSummary, out: str, dry_run: bool) -> None:
    """Print a crawl's hours by language and its videos by outcome. A dry run first lists its videos, as TSV."""
    console = new_console()
    for video in summary.planned:
        print(video.id, video.channel_id, video.language, video.seconds, _printable(video.title), sep="\t")
    total = _format_hours(sum(summary.seconds.values()))
    console.print(f"{total} hours {'would be' if dry_run else 'are'} in {out}", soft_wrap=True)

    languages = new_table("language", "hours")
    for language, seconds in summary.seconds.items():
        languages.add_row(language, _format_hours(seconds))
    outcomes = new_table("outcome", "videos")
    for (outcome, reason), count in summary.videos.items():
        outcomes.add_row(f"{outcome}: {reason}" if reason else outcome, f"{count:,}")
    console.print(*(table for table in (languages, outcomes) if table.rows))

    for url, cause in summary.failed_listings.items():
        console.print(f"{url} was not read ({_printable(cause)})", soft_wrap=True)
    if summary.listings_left:
        console.print(f"The budget is spent, with {summary.listings_left:,} searches, channels or playlists unread.")


def print_verification(problems: dict[str, str], manifest: Manifest) -> None:
    """Print each file that differs from the manifest, or that none does."""
    for path, problem in problems.items():
        print(_printable(path), problem)
    if not problems:
        print(f"All {len(manifest.files):,} files, with {manifest.windows:,} windows, are as the manifest says.")


def print_takedown(report: TakedownReport) -> None:
    """Print what was removed from each folder, and what the user may still have to name."""
    for folder, recording_ids in report.removed.items():
        if recording_ids:
            print(f"{folder}: removed {_printable(', '.join(recording_ids))}")
        else:
            print(f"{folder}: nothing was left to remove")
    for corpus in report.evidence_not_found:
        print(f"The evidence of {corpus} was not found. If it is kept elsewhere, run this again with --evidence DIR.")
    if not report.reached_a_crawl:
        print("No crawl was named. If it came from one, run this again with that folder too.")


def _demo_recording_table(corpus: str) -> Table:
    """Tabulate what was kept and dropped of each recording. The sample's ledger fits in one file."""
    (name,) = ledger_part_names(read_manifest(corpus))
    with storage.open_to_read(storage.join(storage.absolute(corpus), "ledger/recordings", name)) as file:
        rows = pq.read_table(file).to_pylist()
    table = Table("recording", Column("kept", justify="right"), "dropped", box=box.SIMPLE_HEAD)
    for row in rows:
        drops = [drop for drop in row["dropped"] if drop["seconds"] >= _MIN_SHOWN_DROP_SECONDS]
        dropped = ", ".join(f"{drop['reason']} {drop['seconds']:.0f} s" for drop in drops)
        table.add_row(row["file"], f"{row['kept_seconds']:.0f} of {row['duration']:.0f} s", dropped)
    return table


def print_demo(manifest: Manifest, out: str) -> None:
    """Print what became of each sample recording, the build's summary, and where the demo's other outputs are."""
    corpus = posixpath.join(out, "corpus")
    console = new_console()
    console.print(
        f"The sample is in {posixpath.join(out, 'raw')}. Its voices are synthetic, and its faults planted.",
        soft_wrap=True,
    )
    console.print(_demo_recording_table(corpus))
    print_build(manifest, corpus)
    print(f"Open {posixpath.join(out, 'audit', 'report.html')} to see and hear what was found.")
    run = posixpath.join(out, "run")
    if storage.exists(storage.absolute(run)):
        print(f"owsm-tiny took its first steps in {run}. It needs many more, and more speech, to be of use.")
