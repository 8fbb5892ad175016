"""The subcommands that make and maintain a corpus: `crawl`, `build`, `verify`, `takedown` and `demo`."""

import sys
from typing import Annotated

import typer

import owsmith
from owsmith.cli.options import AllowPipes, AsJson, License, Runner, Workers, flag, option, print_json, split_list
from owsmith.schemas.crawl import OTHER_LANGUAGES, CrawlSettings, WantedCaptions
from owsmith.schemas.errors import UserError


def _parse_language_hours(values: list[str]) -> dict[str, float]:
    """Parse the values of `--language-hours`. A number with no language applies to every language not named."""
    budgets = {}
    for entry in split_list(",".join(values)) or ():
        language, _, hours = entry.replace(" ", "").rpartition("=")
        try:
            budgets[language or OTHER_LANGUAGES] = float(hours)
        except ValueError:
            raise UserError("--language-hours cannot be read: write it like de=100,fr=50,other=0.") from None
    return budgets


def crawl(
    context: typer.Context,
    out: Annotated[str, option("RAW", "The download folder: a new one, or a crawl to resume.")],
    seeds: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SEED...",
            help="Search queries, YouTube URLs, @handles, files that list these, or dumps of Wikipedia titles.",
        ),
    ] = None,
    hours: Annotated[
        float, option("H", "The most hours of audio in the folder, including earlier runs.", "no limit")
    ] = CrawlSettings.hours,
    language_hours: Annotated[
        list[str] | None,
        option("LIST", "The most hours per language: 100 for each, or de=100,fr=50,other=0.", "no limit"),
    ] = None,
    channel_hours: Annotated[
        float, option("H", "The most hours per YouTube channel.", "no limit")
    ] = CrawlSettings.channel_hours,
    depth: Annotated[
        int | None,
        option(
            "N",
            "How far to crawl beyond the seeds. 1 follows the channels of accepted videos; "
            "each further step follows their playlists to other channels.",
            "1 from a search, else 0",
        ),
    ] = None,
    search_results: Annotated[
        int, option("N", "The most videos to take from one search query.")
    ] = CrawlSettings.search_results,
    captions: Annotated[
        WantedCaptions,
        option("KIND", "What to search for: videos with uploaded captions, with at least automatic ones, or any."),
    ] = CrawlSettings.captions,
    requests_per_minute: Annotated[
        float, option("N", "The rate limit on requests to YouTube, shared by all workers.")
    ] = CrawlSettings.requests_per_minute,
    pause_minutes: Annotated[
        float, option("N", "How long to pause after HTTP 429 or a bot check. It doubles each time in a row.")
    ] = CrawlSettings.pause_minutes,
    workers: Annotated[int, option("N", "The number of videos to process concurrently.")] = CrawlSettings.workers,
    dry_run: Annotated[bool, flag("--dry-run", "List the videos that would be downloaded, and write nothing.")] = False,
    refresh: Annotated[
        bool, flag("--refresh", "Read finished lists again for new videos, and check doubtful refusals again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Download Creative Commons speech and captions from YouTube.

    Run it again to resume. Arguments after `--` go to yt-dlp.
    """
    from owsmith.cli.corpus_reports import print_crawl

    settings = CrawlSettings(
        hours=hours,
        language_hours=_parse_language_hours(language_hours or []),
        channel_hours=channel_hours,
        depth=depth,
        search_results=search_results,
        captions=captions,
        requests_per_minute=requests_per_minute,
        pause_minutes=pause_minutes,
        workers=workers,
        yt_dlp_options=tuple(context.obj),
    )
    summary = owsmith.crawl(seeds or [], out, settings, dry_run=dry_run, refresh=refresh, progress=True)
    if as_json:
        print_json(summary)
    else:
        print_crawl(summary, out, dry_run)


def build(
    context: typer.Context,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Media files with captions beside them, folders of those, or datasets (Kaldi, Lhotse, NeMo, ...).",
        ),
    ],
    out: Annotated[str, option("CORPUS", "The corpus folder: a new one, or a corpus to resume or add to.")],
    recipe: Annotated[
        str | None,
        option(
            "NAME|FILE",
            "The build's settings: a TOML file, or one of default, whisper, owsm-v3.2 and owsm-v4.",
            "the existing corpus's, else default",
        ),
    ] = None,
    formats: Annotated[
        str | None,
        option(
            "LIST",
            "The output formats: any of parquet,shar,espnet,nemo.",
            "the existing corpus's, else parquet",
            name="--format",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        option(
            "TESTSET",
            "A test set, as a file or folder, whose text and audio must stay out of the corpus. May be repeated. "
            "`none` forgets those of earlier builds.",
        ),
    ] = None,
    license: License = None,
    unlabelled: Annotated[
        bool | None,
        flag(
            "--unlabelled/--no-unlabelled",
            "Also keep speech that has no usable caption, for pre-training. By default the recipe decides.",
        ),
    ] = None,
    pseudo_label: Annotated[
        str | None,
        option(
            "MODEL",
            "Transcribe speech that has no usable caption with this model, and keep what the aligner confirms. "
            "openai/whisper-large-v3-turbo is recommended. `none` turns it off.",
            "the recipe's",
        ),
    ] = None,
    max_label_error: Annotated[
        str | None,
        option(
            "SHARE",
            "Keep the most hours whose estimated label error is within this, such as 0.005 or 0.5%, in each language.",
            "the recipe's, which is auto",
        ),
    ] = None,
    hours: Annotated[
        str | None, option("N", "Keep only the best N hours of labelled speech.", "the recipe's, which is all")
    ] = None,
    max_channel_hours: Annotated[str | None, option("N", "Keep at most the best N hours of each channel.")] = None,
    max_language_hours: Annotated[str | None, option("N", "Keep at most the best N hours of each language.")] = None,
    filters: Annotated[
        list[str] | None,
        option(
            "FILE.py:NAME",
            "A function of your own that drops lines. May be repeated. `none` forgets those of earlier builds.",
            name="--filter",
        ),
    ] = None,
    overrides: Annotated[
        str | None,
        option("FILE", "Decisions on lines, from another review. They are added to the corpus's own overrides.csv."),
    ] = None,
    prune: Annotated[
        bool, flag("--prune", "Drop the corpus's recordings whose input is absent or unreadable. By default they stay.")
    ] = False,
    skip_damaged: Annotated[
        bool, flag("--skip-damaged", "If a shard of the existing corpus is damaged, continue without its windows.")
    ] = False,
    evidence: Annotated[
        str | None,
        option("DIR", "The cache of alignments and scores. Builds and audits may share one.", "CORPUS/evidence"),
    ] = None,
    allow_pipes: AllowPipes = False,
    workers: Workers = None,
    runner: Runner = "local",
    as_json: AsJson = False,
) -> None:
    """Build a speech corpus, or add to one.

    It aligns each caption line with the audio, drops bad lines and duplicates, and packs the rest into training
    windows of up to 30 s. Run it again to resume. Arguments after `--` go to Apache Beam.
    """
    from owsmith.cli.corpus_reports import print_build

    manifest = owsmith.build(
        inputs,
        out,
        recipe=recipe,
        formats=None if formats is None else [name.strip().lower() for name in formats.split(",")],
        exclude=exclude or (),
        license=license,
        unlabelled=unlabelled,
        pseudo_label=pseudo_label,
        max_label_error=max_label_error,
        hours=hours,
        max_channel_hours=max_channel_hours,
        max_language_hours=max_language_hours,
        filters=[name for name in filters if name.lower() != "none"] if filters else None,
        overrides=overrides,
        prune=prune,
        skip_damaged=skip_damaged,
        evidence=evidence,
        allow_pipes=allow_pipes,
        workers=workers,
        runner=runner,
        beam_options=context.obj,
        progress=True,
    )
    if as_json:
        print_json(manifest)
    else:
        print_build(manifest, out)
    if not manifest.windows:
        from owsmith.io.corpus import nothing_kept_error

        raise nothing_kept_error(manifest, out)


def verify(
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help="A corpus that owsmith built.")],
    as_json: AsJson = False,
) -> None:
    """Check a corpus's files against its manifest.

    It compares each file's size and SHA-256, and exits with 1 if any is missing, changed or unexpected.
    """
    from owsmith.cli.corpus_reports import print_verification

    problems = owsmith.verify(corpus)
    if as_json:
        print_json({"problems": problems})
    else:
        print_verification(problems, owsmith.read_manifest(corpus))
    if problems:
        raise UserError(f"{corpus} is not as it was built: copy or build it again.")


def takedown(
    folders: Annotated[
        list[str], typer.Argument(metavar="FOLDER...", help="Every corpus and crawl that holds the recording.")
    ],
    video: Annotated[
        list[str] | None, option("ID", "The recording to remove, by its id or its URL. May be repeated.")
    ] = None,
    channel: Annotated[
        list[str] | None, option("ID", "The channel to remove, by its id or its URL. May be repeated.")
    ] = None,
    evidence: Annotated[
        list[str] | None,
        option("DIR", "A corpus's cache of alignments and scores, if it has moved since the build. May be repeated."),
    ] = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Remove a video or a channel from corpora and crawls.

    Copies of it in a corpus are removed too, and later builds and crawls leave it out.
    """
    from owsmith.cli.corpus_reports import print_takedown

    report = owsmith.takedown(
        folders, videos=video or (), channels=channel or (), evidence=evidence or (), workers=workers
    )
    if as_json:
        print_json(report)
    else:
        print_takedown(report)
    if report.not_found:
        raise UserError(
            f"{', '.join(report.not_found)} is in none of these folders, so nothing was removed for it: "
            f"check the id in attribution.csv or the ledger."
        )


def demo(
    out: Annotated[
        str, option("DIR", "The folder for the sample, its corpus, the audit report and the training run.")
    ] = "owsmith-demo",
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Build, audit and train on a bundled sample.

    The sample has synthetic voices, and captions with planted faults. The training run takes only 20 steps.
    """
    from owsmith.cli.corpus_reports import print_demo

    print("The sample's voices are synthetic. The first run downloads about 820 MB of models.", file=sys.stderr)
    manifest = owsmith.demo(out, workers=workers, progress=True)
    if as_json:
        print_json(manifest)
    else:
        print_demo(manifest, out)
