"""Compare the estimated label error with the truth at several targets, and plot how reliable `score` is."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from matplotlib.figure import Figure
from timing import OWSMITH, hardware, timed
from trial import generate

import owsmith
from owsmith.schemas.label_error import format_label_error

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts" / "line_model"))
from truth import error_share, score

WITHOUT_RIGHT_CAPTIONS = ("mismatch", "unlicensed", "translated")
SCORE_EDGES = (0, 0.05, 0.3, 0.7, 0.9, 0.97, 0.99, 1.0001)


def checked_lines(trial: Path, corpus: Path) -> list[dict]:
    """Return the ledger's aligned lines, each with its recording's `condition` and its true share of `errors`."""
    truth, lines = json.loads((trial / "truth.json").read_bytes()), []
    for row in pq.read_table(corpus / "ledger/lines").to_pylist():
        if row["end"] is not None and not row["target_language"]:
            video = truth[row["recording_id"]]
            errors = error_share(row["text"], (row["start"], row["end"]), video)
            lines.append(row | {"condition": video["condition"], "errors": errors})
    return [line for line in lines if line["errors"] is not None]


def describe(trial: Path, corpus: Path) -> str:
    """Describe a corpus's true and estimated label error, and its yield."""
    manifest, table = owsmith.read_manifest(corpus), score.score(trial, corpus)
    whole, translations = table.pop("all"), table.pop("translations", None)
    captioned = {name: row for name, row in table.items() if not name.endswith(WITHOUT_RIGHT_CAPTIONS)}
    lowest, condition = min((row["yield"], name) for name, row in captioned.items())
    interval = manifest.estimated_label_error_interval
    estimate = format_label_error(manifest.estimated_label_error, interval) if interval else "nothing"
    text = f"true {whole['label error']:.2%}, estimated {estimate}, segment error {whole['segment error']:.2%}"
    text += f", yield {whole['yield']:.1%}, lowest {lowest:.0%} ({condition}), {whole['faults']} faults"
    text += f", {manifest.seconds['kept'] / 60:.1f} min kept"
    if translations:
        text += f"; translations {translations['label error']:.2%} wrong, {translations['yield']:.1%} kept"
    return text


def report_single_words(lines: list[dict]) -> None:
    """Print how many of the lines with one wrong word are dropped, and how many right lines beside them."""
    lines = [line for line in lines if line["condition"].endswith("one_word")]
    for name, is_wrong in (("lines with one wrong word", True), ("right lines", False)):
        dropped = [line["reason"] in ("mismatch", "low_score") for line in lines if bool(line["errors"]) == is_wrong]
        if dropped:
            print(f"  {sum(dropped)} of {len(dropped)} {name} are dropped")


def plot_reliability(by_suite: dict[str, list[dict]], path: Path) -> None:
    """Plot the share of lines that are wrong against the share that their scores predict, for bins of score."""
    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    for suite, lines in by_suite.items():
        scores, is_wrong = np.array([(line["score"], line["errors"] > 0) for line in lines]).T
        bins = [np.digitize(scores, SCORE_EDGES) == number for number in range(1, len(SCORE_EDGES))]
        points = [(1 - scores[mask].mean(), is_wrong[mask].mean(), mask.sum()) for mask in bins if mask.sum() >= 5]
        print(suite, *(f"{predicted:.1%}: {true:.1%} of {count};" for predicted, true, count in points))
        axes.plot(*np.array(points).T[:2], marker="o", label=suite)
    for set_scale in (axes.set_xscale, axes.set_yscale):
        set_scale("symlog", linthresh=0.01)
    axes.set(xlabel="1 − score, as the mean of a bin", ylabel="Share of its lines that are wrong")
    axes.legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the suites and their corpora; a suite that is there is reused")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument(
        "--suites", nargs="+", default=["en:15", "hard", "dialogue:21", "world", "one_word"], help="NAME[:LIMIT]"
    )
    parser.add_argument("--targets", nargs="*", default=["0.1%", "0.5%", "2%"])
    parser.add_argument("--world-recipe", default="default", help="one whose aligner never heard those languages")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    print(hardware())
    lines_by_suite = {}
    for suite, _, limit in (each.partition(":") for each in arguments.suites):
        trial = arguments.folder / suite
        if not trial.exists():
            generate(trial, suite, arguments.seed, int(limit or 0))
        recipe = arguments.world_recipe if suite == "world" else "default"
        for target in ("auto", *arguments.targets):
            options = ["--recipe", recipe, "--evidence", trial / "auto/evidence", "--max-label-error", target]
            timing = timed(*OWSMITH, "build", trial / "raw", "--out", trial / target, *options)
            print(f"{suite}, {target}: {describe(trial, trial / target)}; {timing.seconds:.0f} s", flush=True)
        lines_by_suite[suite] = checked_lines(trial, trial / "auto")
        report_single_words(lines_by_suite[suite])
    if arguments.plot:
        plot_reliability(lines_by_suite, arguments.plot)
