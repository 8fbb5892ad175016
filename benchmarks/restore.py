"""Take the case and punctuation from LJ Speech's transcripts, and see how much of them a language model restores."""

import argparse
import json
import re
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from corpora import SPEECH, link
from timing import OWSMITH, hardware, timed


def words_of(texts: list[str]) -> list[tuple[str, bool]]:
    """Each with whether a mark follows it."""
    return [(re.sub(r"[^\w'-]", "", word), word.rstrip('"')[-1] in ",.;:?!") for word in " ".join(texts).split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["google/flan-t5-small", "google/flan-t5-base"])
    models = parser.parse_args().models
    clips = [
        row for row in map(json.loads, (SPEECH / "clips.jsonl").read_bytes().splitlines()) if row["set"] == "ljspeech"
    ]
    truth = words_of([clip["text"] for clip in clips])
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        raw, corpus, recipe = (Path(scratch) / name for name in ("raw", "corpus", "recipe.toml"))
        rows = [
            {"audio_filepath": str(link(raw, clip)), "text": re.sub(r"[^\w' -]", "", clip["text"]).upper()}
            for clip in clips
        ]
        (raw / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
        timed(*OWSMITH, "build", raw, "--out", corpus)
        for model in models:
            recipe.write_text(f"[restore]\nmodel = {json.dumps(model)}")
            timing = timed(*OWSMITH, "build", raw, "--out", corpus, "--recipe", recipe)
            pairs = list(zip(truth, words_of(pq.read_table(corpus / "ledger/lines")["text"].to_pylist()), strict=True))
            both = sum(true[1] and found[1] for true, found in pairs)
            print(f"{model}: {timing.against(sum(clip['duration'] for clip in clips))}")
            print(
                f"  {sum(true[0].lower() != found[0].lower() for true, found in pairs)} of {len(pairs)} words changed"
            )
            print(f"  {sum(true[0] == found[0] for true, found in pairs) / len(pairs):.0%} in their right case")
            written, wanted = sum(found[1] for _, found in pairs), sum(true[1] for true in truth)
            print(f"  {both} of its {written} marks stand at one of the {wanted} true ones")
