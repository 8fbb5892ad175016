"""Fine-tune whisper-tiny for equal steps on five labellings of the same Czech audio, and test on other speech.

Running it again on the same folder resumes. docs/model-measurements.md describes the design.
"""

import argparse
import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from curation_data import write_data, write_transcripts
from label_error import describe
from timing import hardware

import owsmith

MODEL, TEACHER = "openai/whisper-tiny", "openai/whisper-large-v3-turbo"
# Each arm's training data, within the folder.
ARMS = {"raw": "raw"} | {arm: f"{arm}.jsonl" for arm in ("owsm-v4", "default", "pseudo", "true")}
TEST_SETS = ("scenes", "speakers")
TRAINING_SEEDS = (1, 2, 3)
RESAMPLES = 10_000


def build_corpora(work: Path) -> None:
    """Build the three corpora. They have no held-out splits, so that no arm loses more than its recipe drops."""
    for arm, teacher in (("default", None), ("owsm-v4", None), ("pseudo", TEACHER)):
        if not (work / arm / "manifest.json").exists():
            recipe = owsmith.load_recipe("default" if teacher else arm).changed(splits={"dev": 0, "test": 0})
            owsmith.build(work / "raw", work / arm, recipe=recipe, pseudo_label=teacher, evidence=work / "evidence")
        write_transcripts(work, arm)
        minutes = owsmith.read_manifest(work / arm).seconds["kept"] / 60
        print(f"{arm}: {minutes:.1f} minutes, {describe(work, work / arm)}", flush=True)


def scored_utterances(run: tuple[str, int], work: Path, settings: dict) -> list[dict]:
    """Fine-tune one arm with one seed, and return its results on each test utterance."""
    (arm, seed), model = run, MODEL
    result = work / "results" / f"{arm}-{seed}.json"
    if not result.exists():
        torch.set_num_threads(1)
        if arm in ARMS:
            model = work / "runs" / result.stem
            owsmith.train(work / ARMS[arm], MODEL, model, seed=seed, **settings)
        report = owsmith.evaluate(model, [work / f"{name}.jsonl" for name in TEST_SETS])
        result.parent.mkdir(exist_ok=True)
        result.write_text(json.dumps(report))
    return json.loads(result.read_bytes())["utterances"]


def resampled_wer(runs: list[list[dict]], test_set: str, is_capped: bool, rng: np.random.Generator) -> np.ndarray:
    """Return an arm's mean WER, and after it that in each resample of both the utterances and the training seeds.

    Every arm gets the same resamples of the utterances, so that differences are paired. With `is_capped`, an utterance
    has no more errors than words, so that one hypothesis that loops cannot outweigh many others.
    """
    rows = [[row for row in run if Path(row["source"]).stem.startswith(test_set)] for run in runs]
    errors, words = np.array([[row["errors"] for row in run] for run in rows]), [row["words"] for row in rows[0]]
    if is_capped:
        errors = errors.clip(max=words)

    def draws(size: int, rng: np.random.Generator) -> np.ndarray:
        return np.vstack([np.ones(size), rng.multinomial(size, np.full(size, 1 / size), RESAMPLES)])

    utterances = draws(len(words), np.random.default_rng(0))
    return (draws(len(runs), rng) @ errors * utterances).sum(1) / len(runs) / (utterances @ words)


def with_interval(values: np.ndarray, sign: str = "") -> str:
    low, high = np.quantile(values[1:], (0.025, 0.975))
    return f"{values[0]:{sign}.1%} ({low:{sign}.1%} to {high:{sign}.1%})"


def print_results(runs_by_arm: dict[str, list[list[dict]]]) -> None:
    for is_capped, test_set in product((False, True), (*TEST_SETS, "")):
        rng = np.random.default_rng(1)
        wer = {arm: resampled_wer(runs, test_set, is_capped, rng) for arm, runs in runs_by_arm.items()}
        print(f"\n{test_set or 'both'}{', capped' if is_capped else ''}")
        print("| Labels | WER | Less the default corpus's | Share of the true labels' gain |")
        for arm, values in wer.items():
            gain, true_gain = wer["untuned"] - values, wer["untuned"] - wer["true"]
            # A share of a gain that may be none has no interval.
            share = (
                with_interval(gain / true_gain.clip(min=1e-9))
                if np.quantile(true_gain[1:], 0.025) > 0
                else "no clear gain"
            )
            cells = with_interval(values), with_interval(values - wer["default"], "+"), share
            print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, required=True, help="of the scenes and the faults")
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, each on one core")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    print(hardware())
    if not (work / "truth.json").exists():
        work.mkdir(parents=True)
        write_data(work, arguments.seed)
    build_corpora(work)
    runs = [("untuned", 0), *((arm, seed) for seed in TRAINING_SEEDS for arm in ARMS)]
    settings = {"steps": arguments.steps, "batch_size": arguments.batch_size, "learning_rate": arguments.learning_rate}
    runs_by_arm = defaultdict(list)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        results = pool.map(partial(scored_utterances, work=work, settings=settings), runs)
        for (arm, _), utterances in zip(runs, results, strict=True):
            runs_by_arm[arm].append(utterances)
    print_results(runs_by_arm)
