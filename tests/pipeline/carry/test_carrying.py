"""A build adds to a corpus: what it carries over, what it remembers, and how it knows a recording again."""

import json
import os
import shutil

import pytest
from sequences import try_seed
from stand_ins import Talk, contents, stand_ins, windows
from support import dropped, ledger, only_file, rows

import owsmith
from owsmith import UserError

FORMATS = ["parquet", "shar", "espnet", "nemo"]
NAMES = ("anna", "boris", "carla", "dmitri")
TALKS = {name: Talk(seed, lines=4) for seed, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def built(recipe, tmp_path_factory):
    """Four speakers in three splits. Anna has metadata and a translation."""
    folder = tmp_path_factory.mktemp("carrying")
    for name, talk in TALKS.items():
        metadata = {"title": "=Anna's talk", "uploader": "Anna", "channel_id": "anna"} if name == "anna" else {}
        talk.save(folder / f"data/raw/{name}/talk.wav", **metadata)
    (folder / "data/raw/anna/talk.de.vtt").write_text(Talk(99, lines=4).captions())
    with stand_ins():
        settings = recipe.changed(splits={"dev": 0.2, "test": 0.2})
        owsmith.build(folder / "data/raw", folder / "corpus", recipe=settings, license="CC0")
    assert {window["split"] for window in windows(folder / "corpus").values()} == {"train", "dev", "test"}
    return folder


@pytest.fixture
def folders(built, tmp_path, measured):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path / "data/raw", tmp_path / "corpus"


def splits(corpus):
    return {row["channel_id"]: row["split"] for row in ledger(corpus).values() if row["split"]}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_sequence_of_changes_loses_nothing_and_leaks_nothing(seed):
    assert len(try_seed(seed)) > 1


def test_a_corpus_is_the_same_to_the_byte_when_its_input_is_deleted_unreadable_or_unmounted(folders, run):
    raw, corpus = folders
    before = owsmith.build(raw, corpus, formats=FORMATS)
    (raw / "anna/talk.wav").unlink()
    (raw / "boris/talk.wav").write_bytes(b"RIFF and nothing more")
    (raw / "carla/talk.en.vtt").unlink()
    os.truncate(raw / "dmitri/talk.wav", 300_000)
    assert owsmith.build(raw, corpus) == before
    shutil.rmtree(raw)
    shutil.rmtree(corpus / "evidence")
    code, output, _ = run("build", raw, "--out", corpus)
    assert code == 0 and "Carried over: 0.017 h in 4 recordings" in output and "Removed: 0.000 h in 0" in output
    assert owsmith.read_manifest(corpus) == before and owsmith.verify(corpus) == {}
    for options in (["--prune"], [raw.with_name("misspelt")]):
        assert "does not exist" in run("build", raw, *options, "--out", corpus)[0]


def test_a_new_input_is_added_even_under_an_old_name_and_prune_drops_the_rest(folders, tmp_path):
    corpus = folders[1]
    before = windows(corpus)
    Talk(11, lines=4, words=TALKS["boris"].seed).save(tmp_path / "new/boris/talk.wav")  # as long, and the same words
    changes = owsmith.build(tmp_path / "new", corpus).changes
    assert [changes[name].recordings for name in ("added", "carried over", "removed")] == [1, 4, 0]
    assert before.items() < windows(corpus).items()
    assert {window["recording_id"] for window in windows(corpus).values()} >= {"boris/talk", "boris/talk~2"}
    assert owsmith.build(tmp_path / "new", corpus, prune=True).changes["removed"].recordings == 4
    assert list(ledger(corpus)) == ["boris/talk~2"] and owsmith.verify(corpus) == {}


def test_a_file_that_is_encoded_again_or_recaptioned_is_the_same_recording(folders, measured):
    raw, corpus = folders
    before = windows(corpus)
    (raw / "boris/talk.wav").unlink()
    TALKS["boris"].save(raw / "boris/talk.flac")
    Talk(TALKS["carla"].seed, lines=4, words=60).save(raw / "carla/talk.wav")
    assert owsmith.build(raw, corpus).changes["carried over"].recordings == 0 and len(measured) == 2
    changed = {window["recording_id"] for name, window in windows(corpus).items() if window != before[name]}
    assert changed == {"carla/talk"} and len(ledger(corpus)) == 4


def test_a_later_build_uses_the_recipe_formats_licence_and_test_sets_of_the_last(folders, recipe, tmp_path, run):
    raw, corpus = folders
    (test_set := tmp_path / "held.txt").write_text(sentence := TALKS["boris"].text[0])
    settings = recipe.changed(splits={"dev": 0.2, "test": 0.2}, output={"shard_megabytes": 7})
    before = owsmith.build(raw, corpus, recipe=settings, formats=["parquet", "nemo"], exclude=test_set)
    test_set.unlink()
    Talk(11).save(raw / "elena/talk.wav")
    code, _, errors = run("build", raw, "--out", corpus)
    after = owsmith.read_manifest(corpus)
    assert code == 0 and "Excluding held.txt: 1 sentences" in errors
    assert (after.recipe, after.formats, after.exclusions) == (before.recipe, ["parquet", "nemo"], before.exclusions)
    assert owsmith.load_recipe(corpus / "recipe.toml") == settings and (corpus / "nemo/train.jsonl").exists()
    assert ledger(corpus)["elena/talk"]["license"] == after.license == "CC0"
    assert not any(sentence in window["text"].lower() for window in windows(corpus).values())
    card = (corpus / "README.md").read_text()
    assert all(text in card for text in ("`output.shard_megabytes` | 7.0", "parquet, nemo", "held.txt (1 sentences)"))
    (corpus / "exclusions.parquet").unlink()
    with pytest.raises(UserError, match=r"exclusions\.parquet is missing"):
        owsmith.build(raw, corpus)


def test_carried_recordings_obey_test_sets_licences_filters_and_a_new_format(folders, recipe, tmp_path):
    raw, corpus = folders
    shutil.rmtree(raw)
    raw.mkdir()
    (tmp_path / "held.txt").write_text(Talk(99, lines=4).text[0])  # only Anna's translation has it
    settings = owsmith.load_recipe(corpus / "recipe.toml").changed(
        sources={"drop": ["boris"]}, output={"audio": "opus"}
    )
    owsmith.build(raw, corpus, recipe=settings, exclude=tmp_path / "held.txt", formats=["shar", "parquet"])
    anna = [window for window in windows(corpus).values() if window["channel_id"] == "anna"]
    assert [(window["task"], round(window["start"])) for window in anna] == [("asr", 8), ("st", 8)]
    assert {window["audio"]["bytes"][:4] for window in anna} == {b"OggS"}
    assert dropped(ledger(corpus)["anna/talk"])["excluded"] == pytest.approx(7.8)
    assert ledger(corpus)["boris/talk"]["reason"] == "dropped_source"
    assert '"anna/talk","\'=Anna\'s talk","Anna"' in (corpus / "attribution.csv").read_text()
    owsmith.build(raw, corpus, recipe=settings.changed(input={"licenses": ["CC0"]}))
    assert ledger(corpus)["anna/talk"]["reason"] == "unlicensed"
    assert {window["channel_id"] for window in windows(corpus).values()} == {"carla", "dmitri"}


def test_a_filter_by_share_takes_no_further_share_of_what_is_carried(folders):
    raw, corpus = folders
    settings = owsmith.load_recipe(corpus / "recipe.toml").changed(filter={"score_quantile": 0.3})
    before = owsmith.build(raw, corpus, recipe=settings)
    shutil.rmtree(raw)
    assert before.seconds["low_score"] and owsmith.build(raw, corpus) == before


def test_a_damaged_shard_is_restored_from_another_format_or_stops_the_build(folders):
    raw, corpus = folders
    before = owsmith.build(raw, corpus, formats=["parquet", "nemo"])
    shutil.rmtree(raw)

    def damage(path):
        content = path.read_bytes()
        path.write_bytes(content[:5000] + bytes(100) + content[5100:])

    damage(only_file(corpus / "data/dev/eng"))
    assert owsmith.build(raw, corpus) == before and owsmith.verify(corpus) == {}
    damage(only_file(corpus / "data/dev/eng"))
    damage(next(corpus.glob("audio/dev/eng/*/*")))
    with pytest.raises(UserError, match="only copy"):
        owsmith.build(raw, corpus)
    after = owsmith.build(raw, corpus, skip_damaged=True)
    assert after.seconds["corrupt_audio"] == before.kept["eng"]["dev"] and owsmith.verify(corpus) == {}


def test_a_corpus_that_has_lost_its_manifest_keeps_its_windows(folders):
    raw, corpus = folders
    before = windows(corpus)
    (corpus / "manifest.json").unlink()
    shutil.rmtree(raw / "anna")
    owsmith.build(raw, corpus)
    assert windows(corpus).keys() == before.keys()


def test_a_custom_pipeline_carries_over_or_is_refused(folders):
    raw, corpus = folders
    before, recipe = owsmith.read_manifest(corpus), owsmith.load_recipe(corpus / "recipe.toml")
    shutil.rmtree(raw / "anna")

    def build(carries):
        write = owsmith.WriteCorpus(recipe, corpus)
        with owsmith.open_pipeline() as pipeline:
            recordings = pipeline | owsmith.ListRecordings([raw], recipe) | owsmith.Measure(recipe, corpus / "evidence")
            recordings = recordings | owsmith.CarryOver(write) if carries else recordings
            selections = recordings | owsmith.FilterLines(recipe) | owsmith.Deduplicate(recipe, earlier=corpus)
            _ = selections | owsmith.AssignSplits(recipe, earlier=corpus) | write

    with pytest.raises(UserError, match="1 of the corpus's recordings are absent"):
        build(carries=False)
    build(carries=True)
    assert owsmith.read_manifest(corpus) == before


def test_recordings_keep_their_ids_channels_and_splits_when_the_parent_is_named_or_a_folder_renamed(folders, measured):
    raw, corpus = folders
    before, old_splits = windows(corpus), splits(corpus)
    (raw / "boris").rename(raw / "b")
    shutil.rmtree(raw / "carla")
    for seed, folder in enumerate(("b", "carla/monday"), start=20):
        Talk(seed).save(raw / folder / "later.wav")
    owsmith.build(raw.parent.rename(raw.parent.with_name("disk")), corpus)
    assert before.items() < windows(corpus).items() and splits(corpus) == old_splits
    assert [ledger(corpus)[f"raw/{name}/later"]["channel_id"] for name in ("b", "carla/monday")] == ["boris", "carla"]
    assert sorted(measured) == ["raw/b/later.wav", "raw/carla/monday/later.wav"]


def test_a_channel_that_was_pruned_comes_back_to_its_split(folders, tmp_path):
    raw, corpus = folders
    before = splits(corpus)
    held_out = [name for name, split in before.items() if split != "train"]
    for name in held_out:
        (raw / name).rename(tmp_path / name)
    for seed in range(30, 36):
        Talk(seed).save(raw / f"speaker{seed}/talk.wav")
    owsmith.build(raw, corpus, prune=True)
    assert {"dev", "test"} <= set(splits(corpus).values())
    for name in held_out:
        (tmp_path / name).rename(raw / name)
    owsmith.build(raw, corpus)
    assert before.items() < splits(corpus).items()
    assert {row["channel_id"]: row["split"] for row in rows(corpus) if "current" in row} == splits(corpus)


def test_the_copy_that_came_first_stays_through_later_builds(folders):
    raw, corpus = folders
    before = windows(corpus)
    longer = Talk(TALKS["boris"].seed, lines=4)
    longer.save(raw / "elena/copy.flac")
    Talk(TALKS["carla"].seed, lines=4, words=77).save(raw / "elena/recaptioned.wav")
    (raw / "boris/talk.wav").unlink()
    for _ in range(2):
        owsmith.build(raw, corpus)
        assert windows(corpus) == before
    assert [ledger(corpus)[f"elena/{name}"]["reason"] for name in ("copy", "recaptioned")] == ["duplicate"] * 2


def test_new_text_in_test_gives_way_to_an_old_window_unless_its_source_holds_it_out(folders):
    raw, corpus = folders
    before = windows(corpus)
    trained, tested = (next(name for name in NAMES if splits(corpus)[name] == split) for split in ("train", "test"))
    shutil.rmtree(raw / trained)
    Talk(70, lines=6, words=TALKS[trained].seed).save(raw / tested / "reading.wav")  # its last two lines are its own
    for _ in range(2):
        owsmith.build(raw, corpus)
        assert before.items() < windows(corpus).items()
        assert dropped(ledger(corpus)[f"{tested}/reading"])["held_out_text"] == pytest.approx(4 * 3.8)
    Talk(71, lines=1, words=TALKS[trained].seed).save(raw / "test/reading.wav")
    owsmith.build(raw, corpus)
    assert dropped(ledger(corpus)[f"{trained}/talk"])["held_out_text"] == pytest.approx(7.8)


def test_a_licence_outlives_the_file_that_stated_it(folders):
    raw, corpus = folders
    Talk(40).save(raw / "elena/talk.wav", license="CC BY-NC 4.0")
    owsmith.build(raw, corpus)
    for sidecar in raw.glob("*/*.info.json"):
        sidecar.unlink()
    owsmith.build(raw, corpus)
    assert (ledger(corpus)["elena/talk"]["reason"], ledger(corpus)["anna/talk"]["license"]) == (
        "unlicensed",
        "CC-BY-4.0",
    )


def test_a_test_speakers_other_clips_stay_out_of_train(tmp_path, measured):
    """Common Voice's validated.tsv has every clip, and its test.tsv one for each sentence."""
    clips = [(f"client{seed % 3}", f"common_voice_en_{seed}.wav", Talk(seed, lines=1)) for seed in range(6)]
    for name, listed in (("validated", clips), ("test", clips[:1]), ("train", clips[1:3])):
        lines = [f"{speaker}\t{path}\t{talk.text[0]}" for speaker, path, talk in listed]
        (tmp_path / "cv").mkdir(exist_ok=True)
        (tmp_path / f"cv/{name}.tsv").write_text("\n".join(["client_id\tpath\tsentence", *lines]))
    for _, path, talk in clips:
        talk.save(tmp_path / "cv/clips" / path, language=None)
    owsmith.build(tmp_path / "cv", tmp_path / "corpus", recipe=owsmith.load_recipe().changed(splits={"dev": 0}))
    channel_splits = [(window["channel_id"], window["split"]) for window in windows(tmp_path / "corpus").values()]
    assert sorted(channel_splits) == 2 * [("client0", "test")] + 2 * [("client1", "train")] + 2 * [("client2", "train")]


def test_a_corpus_names_no_path_of_the_machine_and_its_input_is_still_known(folders, tmp_path):
    corpus = folders[1]
    Talk(50).save(tmp_path / "home/jsmith/talks/one.wav")
    owsmith.build(tmp_path / "home/jsmith/talks", corpus, evidence=tmp_path / "home/jsmith/evidence")
    assert not any(b"jsmith" in content for content in contents(corpus).values())
    shutil.rmtree(tmp_path / "home/jsmith/talks")
    assert owsmith.build(tmp_path / "home/jsmith/talks", corpus).changes["carried over"].recordings == 5
    assert json.loads((corpus / ".owsmith/inputs.json").read_text()) == []


def test_the_sample_with_real_models_is_carried_over_whole(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus", ignore=shutil.ignore_patterns("evidence", ".owsmith"))
    (tmp_path / "empty").mkdir()
    owsmith.build(tmp_path / "empty", copy, workers=2)
    assert rows(copy / "data") == rows(corpus / "data") and rows(copy / "ledger/lines") == rows(corpus / "ledger/lines")
    assert ledger(copy) == {name: row for name, row in ledger(corpus).items() if name != "river"}
    assert (copy / "attribution.csv").read_bytes() == (corpus / "attribution.csv").read_bytes()


@pytest.mark.slow
def test_carrying_some_recordings_over_leaves_the_scores_of_the_others(sample, corpus, tmp_path):
    shutil.copytree(sample, tmp_path / "less", ignore=shutil.ignore_patterns("*tides].webm", "*bicycle]*"))
    manifest = owsmith.build(tmp_path / "less", shutil.copytree(corpus, tmp_path / "corpus"), workers=2)
    assert manifest.changes["carried over"].recordings == 2 and manifest == owsmith.read_manifest(corpus)


@pytest.mark.parametrize(
    ("words", "metadata"),
    [(None, {"license": "CC BY-NC 4.0"}), (55, {}), (None, {"id": "reupload", "channel_id": "elena"})],
    ids=["another licence", "other captions", "another id"],
)
def test_a_copy_elsewhere_does_not_replace_an_original_that_was_deleted(folders, words, metadata):
    raw, corpus = folders
    before = windows(corpus)
    shutil.rmtree(raw / "boris")
    Talk(TALKS["boris"].seed, lines=4, words=words).save(raw / "elena/talk.wav", **metadata)
    owsmith.build(raw, corpus)
    assert windows(corpus) == before
    (copy,) = (row for row in ledger(corpus).values() if row["file"] == "elena/talk.wav")
    assert copy["reason"] == ("unlicensed" if "license" in metadata else "duplicate")
