"""Test the review's server without a browser: whom it answers, what it serves, and what it refuses to decide."""

import io
import json
import shutil
from contextlib import closing
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import layouts
import numpy as np
import psutil
import pytest
import soundfile
from reviews import served
from stand_ins import Talk, sound, stand_ins
from support import ledger, rows

import owsmith
from owsmith.pipeline.review.audio import RecordingAudio
from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.pipeline.review.ledger import Query
from owsmith.pipeline.review.session import Session

pytestmark = pytest.mark.model_free


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    raw = tmp_path_factory.mktemp("review") / "raw"
    Talk(1).save(raw / "one.wav", id="one", title="Über Brücken", channel_id="bridges")
    Talk(2).save(raw / "closed.wav", id="closed", license="All rights reserved")
    Talk(3).save(raw / "three.wav", id="three")
    layouts.hugging_face(raw / "packed")
    with stand_ins():
        owsmith.build(raw, raw.parent / "corpus")
    return raw.parent / "corpus"


@pytest.fixture(scope="module")
def server(built):
    with served(built) as running:
        yield running


def ask(server, path, decision=None, **headers):
    """Return the status and the body of an answer."""
    body = decision and json.dumps(decision).encode()
    try:
        with urlopen(
            Request(server[1] + path, body, {name.replace("_", "-"): it for name, it in headers.items()})
        ) as answer:
            return answer.status, answer.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()


def test_it_listens_on_loopback_and_answers_only_its_own_page(server, built):
    assert {each.laddr.ip for each in psutil.Process(server[0].pid).net_connections() if each.status == "LISTEN"} == {
        "127.0.0.1"
    }
    decision = {
        "version": json.loads(ask(server, "api/overview")[1])["version"],
        "action": "drop",
        "recording_id": "one",
    }
    assert ask(server, "api/overview", Host="rebound.example")[0] == 400
    assert ask(server, "api/overview", Origin="http://other.example")[0] == 403
    assert ask(server, "api/audio?id=one", Sec_Fetch_Site="same-site")[0] == 403
    assert ask(server, "api/decisions", decision)[0] == 403
    assert ask(server, "api/decisions", decision, Origin="http://127.0.0.1:1")[0] == 403
    assert ask(server, "api/decisions", decision | {"version": "old"}, Origin=server[1][:-1])[0] == 400
    assert ask(server, "api/decisions", decision | {"action": "keep"}, Origin=server[1][:-1])[0] == 400
    assert not (built / "overrides.csv").exists()


def test_it_serves_only_the_ledgers_own_audio(server):
    for name, samples in (("one", sound(1, 3)), ("21-300", np.hstack([each.samples for each in layouts.speech()[1]]))):
        served_samples, _ = soundfile.read(io.BytesIO(ask(server, f"api/audio?id={name}")[1]))
        assert np.corrcoef(served_samples, samples)[0, 1] > 0.999
    for path in ("api/audio?id=closed", "api/audio?id=../raw/closed.wav", "manifest.json", "%2e%2e/session.py"):
        assert ask(server, path)[0] == 404


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("recordings?search=%C3%9CBER+BRU%CC%88", ["one"]),
        ("recordings?reason=unlicensed", ["closed"]),
        ("recordings?reason=kept&sort=recording_id&descending=true", ["three", "one", "21-300"]),
        (f"lines?search={Talk(3).text[1][:11].upper().replace(' ', '+')}", ["three"]),
        ("lines?channel=bridges&language=eng&min_score=0.5&sort=channel_id", ["one"] * 3),
        ("lines?max_score=0.01", []),
        ("lines?search=%27+OR+1%3D1+--", []),
        ("lines?search=%25", []),
    ],
)
def test_tables_are_searched_filtered_and_sorted(server, query, ids):
    assert [row["recording_id"] for row in json.loads(ask(server, f"api/tables/{query}")[1])["rows"]] == ids


@pytest.mark.parametrize("query", ["lines?sort=text;DROP", "lines?page=-1", "lines?min_score=high", "secrets"])
def test_a_bad_query_is_refused(server, query):
    assert ask(server, f"api/tables/{query}")[0] == 400


def test_a_ledger_cannot_name_a_file_outside_the_input_and_without_its_input_the_windows_play(built, tmp_path):
    shutil.copy(built.parent / "raw/one.wav", tmp_path / "private.wav")
    (tmp_path / "input").mkdir()
    audio = RecordingAudio(ReviewedFolder.at(str(built), [str(tmp_path / "input")]), str(tmp_path))
    row = ledger(built)["one"]
    assert not any(
        audio.wav_file(row | {"file": name}, set()) for name in ("../private.wav", f"{tmp_path}/private.wav")
    )
    window_ids = {line["window_id"] for line in rows(built / "ledger/lines") if line["recording_id"] == "one"}
    samples, _ = soundfile.read(audio.wav_file(row, window_ids), dtype="int16")
    assert np.array_equal(samples[16_000:32_000], sound(1, 3)[16_000:32_000]) and not samples[:800].any()


def test_an_audit_of_a_corpus_stands_for_that_corpus(built, tmp_path, measured):
    owsmith.audit(built, tmp_path / "audit")
    with closing(Session(ReviewedFolder.at(str(tmp_path / "audit"), []))) as session:
        assert session.folder.path == str(built)
        assert [row["recording_id"] for row in session.page("recordings", Query(finding="unlicensed"))["rows"]] == [
            "closed"
        ]


def test_a_mistake_gets_one_sentence(server, built, tmp_path, run):
    assert "neither a corpus nor a finished audit" in run("review", tmp_path)[0]
    assert "give --port another" in run("review", built, "--port", urlsplit(server[1]).port)[0]
