"""The `audit` command."""

import posixpath
import sys
from typing import Annotated, Any

import typer

import owsmith
from owsmith.cli.options import AllowPipes, Exclude, License, Runner, Workers, option
from owsmith.schemas.errors import UserError

GATE_FAILED = 3  # apart from a mistake's 1 and 2
_GATES = {"right": "of the checked lines are right", "kept": "of the hours are kept"}
_SHOWN = 5


def _gate(text: str) -> tuple[str, float]:
    name, _, number = text.replace(" ", "").lower().rpartition("=")
    try:
        value = float(number.removesuffix("%").replace(",", "."))
    except ValueError:
        value = -1.0
    if (name or "right") not in _GATES or not 0 <= value <= 100:
        raise UserError(f"--fail-under {text} cannot be read: write it like 95, right=95 or kept=80.")
    return name or "right", value / 100 if value > 1 or number.endswith("%") else value


def print_audit(report: dict[str, Any], out: str) -> None:
    from owsmith.cli.summary import new_console, new_table
    from owsmith.pipeline.audit.render import hours, percent

    def share(figures: dict[str, Any], name: str) -> str:
        interval = figures.get(f"{name}_interval")
        return percent(figures[name]) + (f" ({' to '.join(map(percent, interval))})" if interval else "")

    console = new_console()
    for each in filter(None, (report, report["against"])):
        amount = hours(each["hours"]) + (" sampled" if each["sample"] else "")
        bad = f"{share(each, 'bad_line_share')} of {each['judged_lines']:,} checked lines are not what was said"
        opening = "" if each is report else "Against that, "
        console.print(f"{opening}{amount}: {share(each, 'kept_share')} kept, and {bad}", soft_wrap=True)
    table = new_table("finding", "audio", "recordings", "setting")
    for finding in report["findings"][:_SHOWN]:
        table.add_row(finding["title"], hours(finding["hours"]), f"{finding['recording_count']:,}", finding["setting"])
    console.print(table if table.rows else "Nothing was found.")
    console.print(f"The report is {posixpath.join(out, 'report.html')}", soft_wrap=True)


def audit(
    context: typer.Context,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="A corpus of ours, or anything that build reads.")
    ],
    out: Annotated[str, option("DIR", "Gets report.html and report.json.")],
    recipe: Annotated[str | None, option("NAME|FILE", "As for build.", "default; a corpus's own")] = None,
    exclude: Exclude = None,
    sample: Annotated[float | None, option("HOURS", "Audit only a random sample, and give intervals.")] = None,
    seed: Annotated[int, option("N", "Of the sample.")] = 0,
    against: Annotated[list[str] | None, option("INPUT", "Another input, to show side by side.")] = None,
    against_recipe: Annotated[str | None, option("NAME|FILE", "Another recipe, to show side by side.")] = None,
    fail_under: Annotated[
        list[str] | None, option("PERCENT", "Exit with 3 if fewer lines are right; or kept=PERCENT, for the hours.")
    ] = None,
    media: Annotated[
        list[str] | None, option("INPUT", "Where a corpus's input lies now, to play what was dropped.")
    ] = None,
    license: License = None,
    evidence: Annotated[str | None, option("DIR", "Where measurements are kept.", "DIR/evidence")] = None,
    allow_pipes: AllowPipes = False,
    workers: Workers = None,
    runner: Runner = "local",
) -> None:
    """Find what is wrong with a corpus, and write a report. Whatever follows `--` goes to Beam."""
    gates = [_gate(text) for text in fail_under or ()]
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
    print_audit(report, out)
    # Where nothing could be checked, nothing is known to be right.
    right = (report["judged_lines"] - report["bad_lines"]) / max(report["judged_lines"], 1)
    shares = {"right": right, "kept": report["kept_share"] or 0.0}
    failed = [f"{shares[name]:.2%} {_GATES[name]}, under {least:.2%}" for name, least in gates if shares[name] < least]
    if failed:
        print(f"owsmith: {'; '.join(failed)}.", file=sys.stderr)
        raise typer.Exit(GATE_FAILED)
