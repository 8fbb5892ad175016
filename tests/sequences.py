"""Put a corpus through a seeded sequence of changes, with stand-in models, and check after each that nothing is lost
and nothing leaks.

As a script, it tries many seeds: python tests/sequences.py FIRST COUNT
"""

import gc
import logging
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from flaky import STORE_ERRORS, disk_error, failing
from stand_ins import Talk, stand_ins, windows
from support import ledger

import owsmith

STEPS = 5
SPEAKERS = ("anna", "boris", "carla", "dmitri", "elena")
LASTING = ("recording_id", "channel_id", "split", "text", "license", "audio")


@dataclass
class File:
    """What the test knows of one recording."""

    talk: Talk
    speaker: str
    path: Path  # within the input
    is_licensed: bool
    is_whole: bool = True  # its files are as they were saved

    @cached_property
    def texts(self):
        return self.talk.text + Talk(self.talk.seed + 1, self.talk.lines).text


class World:
    def __init__(self, folder, seed):
        self.rng, self.folder = random.Random(seed), folder
        self.raw, self.out = folder / "data" / "raw", folder / "corpus"
        self.input, self.on_store = self.raw, seed % 2
        self.files, self.folders = [], {speaker: speaker for speaker in SPEAKERS}
        self.excluded, self.taken_sounds, self.taken_speakers, self.min_score = [], set(), set(), 0.0
        self.windows, self.splits, self.renamed, self.done = {}, {}, set(), []
        self.may_lose = lambda window: False
        for _ in range(4):
            self._new_file()
        self._new_file(speaker="zoe", is_plain=True)  # it stays, so that no build keeps nothing
        self.lasting = self.files.pop()
        recipe = owsmith.load_recipe().changed(splits={"dev": 0.2, "test": 0.2}, output={"shard_megabytes": 0.6})
        self.build(recipe=recipe)

    def address(self, path):
        return f"store://{path}" if self.on_store else str(path)

    def build(self, **options):
        return owsmith.build(self.address(self.input), self.address(self.out), **options)

    def _new_file(self, speaker=None, is_plain=False):
        rng, number = self.rng, len(self.files) + 100 * len(self.done) + 50 * is_plain
        speaker, talk = speaker or rng.choice(SPEAKERS), Talk(rng.randrange(10**9), rng.randint(3, 5))
        if not is_plain and self.files and rng.random() < 0.25:  # the same audio, under the same captions or others
            other = rng.choice(self.files).talk
            talk = Talk(other.seed, other.lines, rng.choice([other.words, talk.seed]))
        is_licensed = is_plain or rng.random() > 0.15
        folder = Path(self.folders.get(speaker, speaker), rng.choice(["", "", "take1", "take2"]))
        # A name that an earlier file had, if that is gone.
        names = [name for name in ("001", "002") if not list((self.raw / folder).glob(f"{name}.*"))]
        path = folder / f"{rng.choice([*names, f'talk{number}'])}.wav"
        metadata = {} if is_licensed else {"license": "CC BY-NC 4.0"}
        if not is_plain and rng.random() < 0.3:
            metadata |= {"id": f"video{number}", "channel_id": speaker}
        talk.save(self.raw / path, **metadata)
        if rng.random() < 0.2:
            (self.raw / path).with_suffix(".de.vtt").write_text(Talk(talk.seed + 1, talk.lines).captions())
        self._allow_for_return(talk, path)
        self.files.append(File(talk, speaker, path, is_licensed))
        return self.files[-1]

    def _allow_for_return(self, talk, path):
        """A deleted recording that comes back is built from its new files.

        In its old place, its captions and licence may have been edited. Elsewhere, it must have the same captions, so
        only a translation that it no longer has can go.
        """
        gone = [file for file in self.files if file.talk.seed == talk.seed and not file.is_whole]
        edited = [file for file in gone if file.path == path]
        moved = [file for file in gone if file.talk == talk]
        self.may_lose = lambda window: any(
            file in edited or (file in moved and window["task"] == "st") for file in self.files_of(window)
        )

    def _whole_file(self):
        return self.rng.choice([file for file in self.files if file.is_whole] or [self._new_file()])

    def files_of(self, window):
        """Return the files whose captions it quotes. The stand-ins take a translation that is left alone for those."""
        spoken = window["transcript"].lower()
        return [file for file in [*self.files, self.lasting] if any(line in spoken for line in file.texts)]

    def _is_taken_down(self, file):
        return file.talk.seed in self.taken_sounds or file.speaker in self.taken_speakers - self.renamed

    def add(self):
        file = self._new_file()
        self.build()
        is_alone = sum(other.talk.seed == file.talk.seed for other in self.files) == 1
        if is_alone and file.is_licensed and file.speaker not in self.taken_speakers and not self.min_score:
            assert any(file in self.files_of(window) for window in windows(self.out).values()), "it was not added"

    def delete(self):
        file, pattern = (
            self._whole_file(),
            self.rng.choice(["wav", "wav", "*", "*", "*vtt", "en.vtt", "info.json", None]),
        )
        if pattern == "info.json" and not self.was_built(file):
            pattern = "wav"  # with no trace of its licence, it would be the user's own
        for each in [file] if pattern else self.files:
            for path in (
                (self.raw / each.path).parent.glob(f"{each.path.stem}.{pattern or '*'}") if each.is_whole else ()
            ):
                path.unlink()
            each.is_whole = False
        self.build()

    def was_built(self, file):
        return any(row["file"].endswith(file.path.name) and row["reason"] != "no_audio" for row in self.rows_of(file))

    def rows_of(self, file):
        return [row for row in ledger(self.out).values() if row["file"].endswith(str(file.path))]

    def corrupt(self):
        file = self._whole_file()
        path, file.is_whole = self.raw / file.path, False
        content, kind = path.read_bytes(), self.rng.choice(["garbage", "truncated", "zeroed", "empty", "captions"])
        middle = len(content) // 4 * 2
        damaged = {
            "garbage": self.rng.randbytes(len(content)),
            "truncated": content[:middle],
            "zeroed": content[:middle] + bytes(len(content) - middle),
            "empty": b"",
            "captions": bytes(500),
        }
        (path.with_suffix(".en.vtt") if kind == "captions" else path).write_bytes(damaged[kind])
        self.build()

    def move(self):
        kind, speaker = self.rng.choice(["input", "parent", "speaker"]), self.rng.choice(SPEAKERS)
        if kind == "input":
            self.input = self.raw = Path(shutil.move(self.raw, self.raw.with_name(f"disk{len(self.done)}")))
        elif kind == "parent":
            self.input = self.raw.parent if self.input == self.raw else self.raw
        elif (self.raw / self.folders[speaker]).exists():
            (self.raw / self.folders[speaker]).rename(self.raw / (name := f"{speaker}-{len(self.done)}"))
            for file in self.files:
                file.path = Path(name, *file.path.parts[1:]) if file.speaker == speaker else file.path
            self.folders[speaker] = name
            self.renamed.add(speaker)
        self.build()

    def rebuild(self):
        kind = self.rng.choice(["plain", "no evidence", "formats", "prune", "stricter"])
        if kind == "no evidence":
            shutil.rmtree(self.out / "evidence", ignore_errors=True)
        if kind == "prune":
            self.may_lose = lambda window: not all(file.is_whole for file in self.files_of(window))
        if kind == "stricter":
            self.min_score, self.may_lose = 0.91, lambda window: window["score"] < 0.91
        recipe = owsmith.load_recipe(self.out / "recipe.toml").changed(filter={"min_score": self.min_score})
        formats = ["parquet", self.rng.choice(["nemo", "espnet"])] if kind == "formats" else None
        self.build(recipe=recipe if kind == "stricter" else None, formats=formats, prune=kind == "prune")

    def exclude(self):
        self.excluded.append(line := self.rng.choice(self.rng.choice(self.files).talk.text))
        self.may_lose = lambda window: line in window["transcript"].lower()
        (path := self.folder / "test.txt").write_text("\n".join(self.excluded))
        self.build(exclude=path)
        path.unlink()

    def _takedown(self):
        """Return the arguments of a takedown of a recording that has windows, and note what it must remove."""
        candidates = [window for window in self.windows.values() if self.lasting not in self.files_of(window)]
        if not candidates:
            return None
        window = self.rng.choice(candidates)
        if self.rng.random() < 0.7:
            self.taken_sounds.add(self.files_of(window)[0].talk.seed)
            self.may_lose = lambda other: self.files_of(other)[0].talk.seed in self.taken_sounds
            return {"videos": window["recording_id"]}
        own = [other for other in self.windows.values() if other["channel_id"] == window["channel_id"]]
        self.taken_sounds.update(self.files_of(other)[0].talk.seed for other in own)
        self.taken_speakers.add(speaker := window["channel_id"].rpartition("/")[2].partition("-")[0])
        # The channel's copies of others' recordings take those with them.
        sounds = {file.talk.seed for file in self.files if file.speaker == speaker}
        self.may_lose = lambda other: self.files_of(other)[0].talk.seed in sounds
        return {"channels": window["channel_id"]}

    def takedown(self):
        if asked := self._takedown():
            assert not owsmith.takedown(self.address(self.out), **asked).not_found

    def storage_failure(self):
        """Make the storage fail once, and check that the job, run again if it stopped, ends as an unbroken one."""
        asked = self._takedown() if self.rng.random() < 0.3 else None
        if not asked:
            self._new_file()
        job = (lambda: owsmith.takedown(self.address(self.out), **asked)) if asked else self.build
        error = STORE_ERRORS[self.rng.choice(sorted(STORE_ERRORS))] if self.on_store else disk_error
        before = (self.out / "manifest.json").read_bytes()
        try:
            with failing(error, self.rng.randint(1, 400), lambda _, path: path.startswith(str(self.folder))):
                job()
        except OSError:
            if (self.out / "manifest.json").exists():
                assert owsmith.verify(self.out) == {}
                assert (self.out / "manifest.json").read_bytes() != before or windows(self.out) == self.windows
            job()

    def check(self):
        now, manifest = windows(self.out), owsmith.read_manifest(self.out)
        assert owsmith.verify(self.out) == {}
        assert manifest.seconds.get("kept", 0) == pytest.approx(
            sum(window["duration"] for window in now.values() if window["task"] == "asr")
        )
        for name, window in self.windows.items():
            if not self.may_lose(window):
                assert name in now, f"{name} was lost"
                assert [column for column in LASTING if now[name][column] != window[column]] == [], name
        heard, speakers = Counter(), defaultdict(set)
        for name, window in now.items():
            files = self.files_of(window)
            assert self.splits.setdefault(window["channel_id"], window["split"]) == window["split"], name
            assert not any(line in str(window | {"audio": None}).lower() for line in self.excluded), name
            assert any(file.is_licensed and not self._is_taken_down(file) for file in files), name
            assert window["score"] >= self.min_score and "NC" not in window["license"], name
            if window["task"] == "asr":
                heard.update(
                    (files[0].talk.seed, round(window["start"] + each["start"])) for each in window["segments"]
                )
            if len(files) == 1 and files[0].speaker not in self.renamed:
                speakers[files[0].speaker].add(window["split"])
        assert set(heard.values()) <= {1}, "the same audio is there twice"
        assert all(len(splits) == 1 for splits in speakers.values()), "a speaker is in two splits"
        self.windows, self.may_lose = now, lambda window: False


def try_seed(seed, steps=STEPS):
    """Run one seed's sequence, and return the names of its steps."""
    with tempfile.TemporaryDirectory() as folder, stand_ins():
        world = World(Path(folder), seed)
        world.check()
        for _ in range(steps):
            kinds = ["add", "delete", "move", "corrupt", "rebuild", "exclude", "takedown", "storage_failure"]
            world.done.append(kind := world.rng.choice(kinds))
            try:
                getattr(world, kind)()
                world.check()
            except Exception as error:
                error.add_note(f"Seed {seed}, after: {', '.join(world.done)}")
                raise
        return world.done


def _report(seed):
    try:
        return try_seed(seed)
    except Exception:
        print(f"seed {seed} FAILED\n{traceback.format_exc(limit=-3)}", flush=True)
        return ["FAILED"]


def _prepare_worker():
    logging.disable()  # Beam logs each planted failure
    gc.freeze()  # else each collection goes through all of torch and Beam


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with (
        tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"],
        ProcessPoolExecutor(initializer=_prepare_worker) as pool,
    ):
        taken = Counter(step for steps in pool.map(_report, range(first, first + count)) for step in steps)
    print(f"{count - taken['FAILED']} of {count} sequences passed, with {dict(taken)}")
    sys.exit(bool(taken["FAILED"]))
