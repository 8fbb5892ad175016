"""Generate a corpus's dataset card, README.md."""

import json
from typing import Any

import yaml

from owsmith.io.config import load_recipe
from owsmith.io.markdown import escape_markdown, markdown_table
from owsmith.language.codes import to_short_code
from owsmith.schemas.corpus import SPLITS, UNLABELLED, Manifest
from owsmith.schemas.label_error import format_label_error
from owsmith.schemas.licenses import UNSPECIFIED, hub_license


def _format_hours(seconds: float) -> str:
    return f"{seconds / 3600:,.3f}"


def _front_matter(manifest: Manifest) -> dict[str, Any]:
    """Return the YAML metadata that tells Hugging Face's `datasets` which files make up each config and split."""
    present = {(file.split, file.language) for file in manifest.files if file.kind == "parquet"}

    def config(name: str, languages: list[str], folder: str) -> dict[str, Any]:
        splits = [split for split in SPLITS if any((split, language) in present for language in languages)]
        files = [{"split": split, "path": f"data/{split}/{folder}/*.parquet"} for split in splits]
        return {"config_name": name, "data_files": files}

    languages = sorted(manifest.kept)
    metadata: dict[str, Any] = {
        "task_categories": ["automatic-speech-recognition"],
        "language": [to_short_code(language) for language in languages],
    }
    if licenses := sorted(set(map(hub_license, manifest.licenses))):
        metadata["license"] = licenses[0] if len(licenses) == 1 else licenses
    configs = [config("default", languages, "*"), *(config(name, [name], name) for name in languages)]
    if any(split == UNLABELLED for split, _ in present):
        files = [{"split": "train", "path": f"data/{UNLABELLED}/*/*.parquet"}]
        configs.append({"config_name": UNLABELLED, "data_files": files})
    if present:
        metadata["configs"] = [entry for entry in configs if entry["data_files"]]
    return metadata


def _settings_rows(manifest: Manifest) -> list[list[str]]:
    """Return the table rows that say how the corpus was built. Only non-default recipe settings are listed."""
    default = load_recipe().model_dump(mode="json")
    changed = [
        [f"`{table}.{name}`", escape_markdown(json.dumps(value, ensure_ascii=False))]
        for table, values in manifest.recipe.items()
        for name, value in values.items()
        if value != default[table][name]
    ]
    test_sets = [
        f"{escape_markdown(test_set.name)} ({test_set.sentences:,} sentences)" for test_set in manifest.exclusions
    ]
    return [
        ["Recipe", f"the default{', but for the settings below' if changed else ''}; `recipe.toml` has all of it"],
        *changed,
        ["Formats", ", ".join(manifest.formats)],
        ["Licence of files that state none", escape_markdown(manifest.license or UNSPECIFIED)],
        ["Test sets kept out", ", ".join(test_sets) or "none"],
    ]


def _label_error_section(manifest: Manifest) -> str:
    """Return the section on label error, or nothing if no window has an estimate."""
    if manifest.estimated_label_error is None or not manifest.estimated_label_error_interval:
        return ""
    overall = format_label_error(manifest.estimated_label_error, manifest.estimated_label_error_interval)
    rows = [
        [language, format_label_error(error.estimate, error.interval), _format_hours(error.seconds)]
        for language, error in manifest.label_error_by_language.items()
    ]
    return f"""
## Label error

An estimated {overall} of the transcribed text is wrong. Brackets hold 95% intervals. The estimate comes from models,
and misses errors that cannot be heard, such as of spelling. `label_error` has it for each window.

{markdown_table(["Language", "Estimated label error", "Hours of speech"], rows)}
"""


def dataset_card(manifest: Manifest) -> str:
    """Return the text of the dataset card."""
    languages = [
        [language, *(_format_hours(splits.get(split, 0)) for split in manifest.splits)]
        for language, splits in manifest.kept.items()
    ]
    licenses = [[escape_markdown(name), _format_hours(seconds)] for name, seconds in manifest.licenses.items()]
    reasons = [[reason, _format_hours(seconds)] for reason, seconds in manifest.seconds.items()]
    pairs = [
        [language, target, _format_hours(seconds)]
        for language, targets in manifest.translated.items()
        for target, seconds in targets.items()
    ]
    translations = f"\n## Translations\n\n{markdown_table(['From', 'To', 'Hours'], pairs)}\n" if pairs else ""
    has_teacher = manifest.recipe.get("relabel", {}).get("model")
    pseudo_labels = " or, where `label_source` is `model`, a recogniser's transcripts" if has_teacher else ""
    return f"""---
{yaml.safe_dump(_front_matter(manifest), sort_keys=False)}---

# Speech corpus

{manifest.windows:,} windows of at most 30 s at 16 kHz, cut from {manifest.recordings:,} recordings by \
owsmith {manifest.owsmith_version}.
The labels are the recordings' own captions{pseudo_labels}, cleaned, then timed and checked by models.
`manifest.json` has every file with its checksum.

## How it was made

{markdown_table(["Setting", "Value"], _settings_rows(manifest))}

## Hours

{markdown_table(["Language", *manifest.splits], languages)}

No channel is in two splits, unless its source had put it there.
`splits.parquet` has every split that a channel has had.
{_label_error_section(manifest)}{translations}
## Licences

{markdown_table(["Licence", "Hours"], licenses)}

CC BY asks you to credit each source, and to say what was changed: pass `attribution.csv` on with any copy. Each row
gives its `license`, `author` and `source_url` too. `unspecified` marks files that came with no metadata, whose
rights were not checked.

## Where the input went

{markdown_table(["Outcome", "Hours"], reasons)}

`ledger/` has the outcome of each recording and each caption line.
"""
