"""Generate a trained model's card, README.md, in the form that the Hugging Face Hub reads."""

import posixpath
from pathlib import Path
from typing import Any

import yaml

from owsmith.io.markdown import escape_markdown, markdown_table
from owsmith.language.codes import to_short_code
from owsmith.models.model import Model
from owsmith.schemas.corpus import CorpusRecord
from owsmith.schemas.training import TrainSummary

CARD_FILE = "README.md"
SCORE_FORMATS = {"wer": ".1%", "cer": ".1%", "bleu": ".1f", "chrf": ".1f"}
_SCORES_HEADING = "\n## Scores\n"


def _shown_name(name: str) -> str:
    """Return a hub name as it is, and of a path only its last part, since a card is passed on."""
    return escape_markdown(posixpath.basename(name) if name.startswith("/") or "://" in name else name)


def _corpus_row(corpus: CorpusRecord) -> list[str]:
    manifest, hours, label_error = corpus.manifest, "", ""
    if manifest:
        hours = f"{sum(splits.get('train', 0) for splits in manifest.kept.values()) / 3600:,.2f}"
        label_error = "" if manifest.estimated_label_error is None else f"{manifest.estimated_label_error:.2%}"
    licenses = ", ".join(map(escape_markdown, manifest.licenses if manifest else corpus.licenses))
    return [_shown_name(corpus.path), f"`{corpus.digest[:12]}`", hours, label_error, licenses or "not recorded"]


def model_card(model: Model, base: str | None, languages: list[str], summary: TrainSummary) -> str:
    """Return the card of a model that a run has trained. `base` names the model whose weights it started from."""
    metadata: dict[str, Any] = {
        "pipeline_tag": "automatic-speech-recognition",
        "language": sorted(set(map(to_short_code, languages))),
    }
    if base and not base.startswith("/"):
        metadata["base_model"] = base.partition("@")[0]
    origin = f"from the weights of {_shown_name(base)}, whose licence applies too" if base else "from scratch"
    dev_loss = summary.best_dev_loss or summary.dev_token_loss
    score = f"The loss on the dev split is {dev_loss:.3f} per token." if dev_loss else "It had no dev split."
    header = ["Corpus", "Digest", "Training hours", "Estimated label error", "Licences"]
    return f"""---
{yaml.safe_dump(metadata, sort_keys=False)}---

# Speech recognition model

owsmith trained this model {origin}. The run took {summary.steps:,} steps, on \
{summary.audio_seconds / 3600:,.2f} hours of audio, repeats included. {score}

## Training data

{markdown_table(header, list(map(_corpus_row, model.corpora)))}

CC BY asks you to credit each source: a corpus's `attribution.csv` lists them. `unspecified` and `unknown` mark
recordings whose rights were not checked.
"""


def _format_score(metrics: dict[str, Any], name: str) -> str:
    if metrics.get(name) is None:
        return ""
    figures = [metrics[name], *(metrics[f"{name}_interval"] or ())]
    value, *interval = (format(figure, SCORE_FORMATS[name]) for figure in figures)
    return f"{value} ({' to '.join(interval)})" if interval else value


def add_scores(folder: Path, report: dict[str, Any]) -> None:
    """Put the scores of `evaluate`'s report into the card in a model's folder, in place of any earlier ones."""
    names = [name for name in SCORE_FORMATS if report.get(name) is not None]
    rows = [
        [escape_markdown(task), f"{metrics['windows']:,}", *(_format_score(metrics, name) for name in names)]
        for task, metrics in report["by_language"].items()
        if task != "silence"
    ]
    sets = ", ".join(f"{_shown_name(path)} ({escape_markdown(split)})" for path, split in report["splits"].items())
    path = folder / CARD_FILE
    card = path.read_text("utf-8").partition(_SCORES_HEADING)[0] if path.exists() else ""
    table = markdown_table(["Language", "Utterances", *map(str.upper, names)], rows)
    path.write_text(f"{card}{_SCORES_HEADING}\nOn {sets}, with 95% intervals.\n\n{table}\n", "utf-8")
