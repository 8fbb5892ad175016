"""The `audit` and `review` subcommands: their options, the audit's printed summary, and its `--fail-under` gates."""

import json
import posixpath
import sys
from typing import Annotated, Any, NamedTuple

import typer

import owsmith
from owsmith.cli.options import (
    GATE_FAILED_STATUS,
    AllowPipes,
    AsJson,
    License,
    Runner,
    Workers,
    flag,
    option,
    print_json,
)
from owsmith.schemas.errors import UserError
from owsmith.schemas.label_error import format_label_error

_GATE_DESCRIPTIONS = {"right": "of the checked lines are right", "kept": "of the hours are kept"}
_MAX_PRINTED_FINDINGS = 5


class _Gate(NamedTuple):
    """A minimum, from 0 to 1, for the fraction of lines that are `right` or of hours that are `kept`."""

    name: str
    minimum: float


def _parse_gate(text: str) -> _Gate:
    """Parse a value of `--fail-under`, such as `95`, `0.95` or `kept=80%`."""
    name, _, number = text.replace(" ", "").lower().rpartition("=")
    name = name or "right"
    unreadable = UserError(f"--fail-under {text} cannot be read: write it like 95, right=95 or kept=80.")
    try:
        value = float(number.removesuffix("%").replace(",", "."))
    except ValueError:
        raise unreadable from None
    if name not in _GATE_DESCRIPTIONS or not 0 <= value <= 100:
        raise unreadable
    is_percentage = value > 1 or number.endswith("%")
    return _Gate(name, value / 100 if is_percentage else value)


def _gate_failures(report: dict[str, Any], gates: list[_Gate]) -> list[str]:
    """Return a message for each gate that the report fails. If no line was checked, none counts as right."""
    checked = report["judged_lines"]
    shares = {"right": (checked - report["bad_lines"]) / max(checked, 1), "kept": report["kept_share"] or 0.0}
    return [
        f"{shares[name]:.2%} {_GATE_DESCRIPTIONS[name]}, under {minimum:.2%}"
        for name, minimum in gates
        if shares[name] < minimum
    ]


def _headline(report: dict[str, Any]) -> str:
    """Summarise a report in one sentence: its hours, the share kept, and the share of bad lines."""
    from owsmith.pipeline.audit.render import format_hours, format_percent

    def format_share(name: str) -> str:
        text = format_percent(report[name])
        interval = report.get(f"{name}_interval")
        if interval:
            text += f" ({format_percent(interval[0])} to {format_percent(interval[1])})"
        return text

    amount = format_hours(report["hours"]) + (" sampled" if report["sample"] else "")
    return (
        f"{amount}: {format_share('kept_share')} kept, and "
        f"{format_share('bad_line_share')} of {report['judged_lines']:,} checked lines look wrong"
    )


def _print_audit(report: dict[str, Any], out: str) -> None:
    from owsmith.cli.tables import new_console, new_table
    from owsmith.pipeline.audit.render import format_hours

    console = new_console()
    console.print(_headline(report), soft_wrap=True)
    for name, place in (("estimated_input_label_error", "the input"), ("estimated_label_error", "what is kept")):
        if report[name] is not None:
            console.print(
                f"Estimated label error in {place}: {format_label_error(report[name], report[f'{name}_interval'])}"
            )
    if report["against"]:
        console.print(f"Against that, {_headline(report['against'])}", soft_wrap=True)
    table = new_table("finding", "audio", "recordings", "setting")
    for finding in report["findings"][:_MAX_PRINTED_FINDINGS]:
        table.add_row(
            finding["title"],
            f"{finding['line_count']:,} lines" if "line_count" in finding else format_hours(finding["hours"]),
            f"{finding['recording_count']:,}",
            finding["setting"],
        )
    console.print(table if table.rows else "Nothing was found.")
    console.print(f"The report is {posixpath.join(out, 'report.html')}", soft_wrap=True)
    if written := report["written_back"]:
        console.print(
            f"{posixpath.join(out, 'cleaned')} has {written['cleaned_rows']:,} of your {written['rows']:,} rows, and "
            f"{posixpath.join(out, 'annotated')} has all of them with a verdict.",
            soft_wrap=True,
        )


def audit(
    context: typer.Context,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="An owsmith corpus, media files with captions, or datasets (Kaldi, Lhotse, NeMo, ...).",
        ),
    ],
    out: Annotated[str, option("DIR", "The folder for report.html and report.json.")],
    recipe: Annotated[
        str | None,
        option(
            "NAME|FILE",
            "The models and thresholds to check with: a TOML file, or one of default, whisper, owsm-v3.2 and owsm-v4.",
            "an owsmith corpus's own, else default",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        option("TESTSET", "Report the overlap with this test set, a file or folder. May be repeated."),
    ] = None,
    sample: Annotated[
        float | None, option("HOURS", "Audit only a random sample of this many hours, with 95% confidence intervals.")
    ] = None,
    seed: Annotated[int, option("N", "The random seed of --sample.")] = 0,
    against: Annotated[
        list[str] | None, option("INPUT", "Audit this input too, and compare them side by side.")
    ] = None,
    against_recipe: Annotated[
        str | None, option("NAME|FILE", "Audit with this recipe too, and compare them side by side.")
    ] = None,
    fail_under: Annotated[
        list[str] | None,
        option(
            "PERCENT",
            "Exit with 3 if a smaller share of the checked lines is correct. "
            "Write kept=PERCENT to test the share of hours kept instead. May be repeated.",
        ),
    ] = None,
    media: Annotated[
        list[str] | None,
        option("INPUT", "Where an owsmith corpus's input has moved to, so that the report can play dropped audio."),
    ] = None,
    license: License = None,
    evidence: Annotated[
        str | None,
        option("DIR", "The cache of alignments and scores. Builds and audits may share one.", "evidence/ under --out"),
    ] = None,
    allow_pipes: AllowPipes = False,
    workers: Workers = None,
    runner: Runner = "local",
    as_json: AsJson = False,
) -> None:
    """Report what is wrong with a speech dataset.

    It looks for bad labels, wrong languages, duplicates, and leaks between splits, and writes an HTML report with
    audio examples. Arguments after `--` go to Apache Beam.
    """
    gates = [_parse_gate(text) for text in fail_under or ()]
    report = owsmith.audit(
        inputs,
        out,
        recipe=recipe,
        exclude=exclude or (),
        sample=sample,
        seed=seed,
        against=against or (),
        against_recipe=against_recipe,
        media=media or (),
        license=license,
        evidence=evidence,
        allow_pipes=allow_pipes,
        workers=workers,
        runner=runner,
        beam_options=context.obj,
        progress=True,
    )
    if as_json:
        print_json(report)
    else:
        _print_audit(report, out)
    failures = _gate_failures(report, gates)
    if failures:
        print(f"owsmith: {'; '.join(failures)}.", file=sys.stderr)
        raise typer.Exit(GATE_FAILED_STATUS)


def review(
    folder: Annotated[str, typer.Argument(metavar="CORPUS|AUDIT", help="A corpus, or the --out folder of an audit.")],
    media: Annotated[
        list[str] | None, option("INPUT", "Where the input has moved to, so that it can be heard.")
    ] = None,
    port: Annotated[int, option("N", "The port to listen on.", "any free one")] = 0,
    browser: Annotated[bool, flag("--browser/--no-browser", "Open the page in the default browser.")] = True,
    as_json: AsJson = False,
) -> None:
    """Hear a corpus or an audit in a browser, and keep, drop or correct its lines.

    Each decision is saved at once to overrides.csv in that folder, which the next build or audit there honours. The
    page is served to this machine only, until Ctrl-C.
    """

    def announce(address: str) -> None:
        print(json.dumps({"address": address}) if as_json else address, flush=True)

    owsmith.review(folder, media=media or (), port=port, open_browser=browser, on_ready=announce)
