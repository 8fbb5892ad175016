"""The `run` subcommand."""

from typing import Annotated

import typer

import owsmith
from owsmith.cli.options import GATE_FAILED_STATUS, AsJson, print_json


def run(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A TOML file with `out`, and a table for each step.")],
    as_json: AsJson = False,
) -> None:
    """Crawl, build, audit, train, evaluate and promote, by a job file.

    Run it again to resume, or to retrain on new data: steps whose inputs have not changed are skipped. It exits with 0
    if the model is promoted or the job has no [promote], with 3 if the model is not better, and with 1 if it failed.
    """
    report = owsmith.run_job(job, progress=True)
    has_decision = "promote" in report["steps"]
    if as_json:
        print_json(report)
    elif report["promoted"]:
        print(f"The model is promoted: {report['reason']}. It is in {report['model']}")
    elif has_decision:
        print(f"The model is not promoted: {report['reason']}.")
    else:
        print(f"The job is done: {', '.join(report['steps'])}.")
    if has_decision and not report["promoted"]:
        raise typer.Exit(GATE_FAILED_STATUS)
