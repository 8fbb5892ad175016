import codecs
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from owsmith import BadRecording, Reason, read_captions
from owsmith.pipeline.captions import read
from owsmith.pipeline.captions.read import CAPTION_SUFFIXES, parse_captions
from owsmith.pipeline.text.split_lines import cues_to_lines

pytestmark = pytest.mark.model_free

EXPECTED = [("Où est le café & le thé ?", 1.5, 3.25), ("Très près d'ici, à côté de l'église.", 3661.0, 3663.5)]
FORMATS = {
    "vtt": """WEBVTT
Kind: captions

NOTE à ne pas lire

ouverture
00:01.500 --> 00:03.250 align:start
<v Zoé>Où est le <b>café</b> &amp; le thé ?

01:01:01.000 --> 01:01:03.500
Très près d'ici,
à côté de l'église.
""",
    "srt": """1
00:00:01,500 --> 00:00:03,250
{\\an8}<font color="red">Où est le café & le thé ?</font>

2
01:01:01,000 --> 01:01:03,500
Très près d'ici,
à côté de l'église.
""",
    "sbv": """0:00:01.500,0:00:03.250
Où est le café & le thé ?

1:01:01.000,1:01:03.500
Très près d'ici,[br]à côté de l'église.
""",
    "ass": """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,1:01:01.00,1:01:03.50,Default,,0,0,0,,Très près d'ici,\\Nà côté de l'église.
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,à ne pas lire
Dialogue: 0,0:00:01.50,0:00:03.25,Default,Zoé,0,0,0,,{\\i1}Où est le café & le thé ?
Dialogue: 1,0:00:01.50,0:00:03.25,Default,Zoé,0,0,0,,{\\i1}Où est le café & le thé ?
""",
    "ttml": """<?xml version="1.0" encoding="utf-8"?>
<tt xmlns="http://www.w3.org/ns/ttml" xmlns:ttp="http://www.w3.org/ns/ttml#parameter" ttp:tickRate="1000"
 ttp:frameRate="24"><body><div><p begin="00:00:01:12" end="3250t">Où est le <span>café</span>
   &amp; le thé ?</p></div>
<div begin="1h"><p begin="00:01:01.000" dur="2500ms">Très près d'ici,<br/>à côté de l'église.</p></div></body></tt>
""",
    "srv3": """<?xml version="1.0" encoding="utf-8" ?><timedtext format="3"><body>
<p t="1500" d="1750"><s>Où est le café</s><s> &amp; le thé ?</s></p>
<p t="3661000" d="2500">Très près d&#39;ici,
à côté de l&#39;église.</p></body></timedtext>
""",
    "srv1": """<transcript><text start="1.5" dur="1.75">Où est le café &amp;amp; le thé ?</text>
<text start="3661" dur="2.5">Très près d&amp;#39;ici, à côté de l&amp;#39;église.</text></transcript>
""",
    "json3": json.dumps(
        {
            "events": [
                {"tStartMs": 0, "dDurationMs": 9_000_000, "id": 1},
                {"tStartMs": 1500, "dDurationMs": 1750, "segs": [{"utf8": "Où est le café"}, {"utf8": " & le thé ?"}]},
                {"tStartMs": 3000, "aAppend": 1, "segs": [{"utf8": "\n"}]},
                {"tStartMs": 3661000, "dDurationMs": 2500, "segs": [{"utf8": "Très près d'ici,\nà côté de l'église."}]},
            ]
        },
        ensure_ascii=False,
        indent=1,
    ),
}
WAYS_TO_SAVE = {
    "plain": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "old Mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "converted twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "Notepad's Unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank lines round it": lambda text: f"\n\n{text}\n\n\n".encode(),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
CODE_PAGES = {"ru": ["cp1251", "koi8-r"], "ar": ["cp1256"], "hi": []}


def labels(path):
    return [(line.text, *(line.cue or (None, None))) for line in cues_to_lines(read_captions(path).cues) if line.text]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_reads_alike_however_it_was_saved(tmp_path, suffix, way):
    path = tmp_path / f"Café [a*b] n°1.{suffix.upper()}"
    path.write_bytes(WAYS_TO_SAVE[way](FORMATS[suffix]))
    assert labels(path) == EXPECTED


def test_untimed_text_gives_lines_without_times(tmp_path):
    (path := tmp_path / "talk.txt").write_text("0:00\nFirst line.\n\n0:04\nSecond line.\n")
    assert labels(path) == [("First line.", None, None), ("Second line.", None, None)]


def test_subtitles_saved_as_text_keep_their_times(tmp_path):
    (path := tmp_path / "talk.txt").write_text(FORMATS["srt"])
    assert labels(path) == EXPECTED


def test_srt_without_blank_lines_keeps_numbers_that_are_text():
    content = "1\n00:00:01,000 --> 00:00:02,000\n1984\n2\n00:00:03,000 --> 00:00:04,000\nwas the year"
    assert [cue.text for cue in parse_captions(content, "a.srt").cues] == ["1984", "was the year"]


def test_a_cue_with_broken_times_keeps_its_text_and_its_place():
    content = "WEBVTT\n\n00:05.000 --> 00:06.000\none\n\n00:0x.000 --> 00:08.000\ntwo\n\n00:09.000 --> 00:10.000\nthree"
    cues = parse_captions(content, "a.vtt").cues
    assert [(cue.text, bool(cue.span)) for cue in cues] == [("one", True), ("two", False), ("three", True)]


def rolling(lines):
    blocks, above = ["WEBVTT"], " "
    for second, line in enumerate(lines):
        first, *rest = line.split()
        timed = first + "".join(f"<00:00:{second:02}.500><c> {word}</c>" for word in rest)
        blocks.append(f"00:00:{second:02}.000 --> 00:00:{second:02}.990\n{above}\n{timed}")
        blocks.append(f"00:00:{second:02}.990 --> 00:00:{second + 1:02}.000\n{line}\n ")
        above = line
    return "\n\n".join(blocks)


@given(st.lists(st.sampled_from(["no", "no no", "well then", "I said so"]), min_size=2, max_size=20))
@example(["no", "no no", "no", "no no"])
def test_rolling_captions_unroll_to_what_was_said_even_when_it_repeats(lines):
    captions = parse_captions(rolling(lines), "a.vtt")
    assert [cue.text for cue in captions.cues] == lines
    assert captions.automatic


def test_a_line_that_is_said_twice_is_not_taken_for_rolling():
    content = "\n\n".join(f"00:00:0{n},000 --> 00:00:0{n},900\nOh!" for n in range(4))
    captions = parse_captions(content, "a.srt")
    assert (len(captions.cues), captions.automatic) == (4, False)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.vtt", "", Reason.EMPTY_CAPTIONS),
        ("a.vtt", "WEBVTT\n\nNOTE nothing yet", Reason.EMPTY_CAPTIONS),
        ("a.json3", '{"events": []}', Reason.EMPTY_CAPTIONS),
        ("a.vtt", "<html>429 Too Many Requests</html>", Reason.MALFORMED_CAPTIONS),
        ("a.json3", '{"events": [{"tStartMs": 1, "se', Reason.MALFORMED_CAPTIONS),
        ("a.json3", "[" * 100_000, Reason.MALFORMED_CAPTIONS),
        ("a.ttml", "<html><p>Not found</p></html>", Reason.MALFORMED_CAPTIONS),
        ("a.ttml", '<!DOCTYPE tt [<!ENTITY x SYSTEM "secret.txt">]><tt><p>&x;</p></tt>', Reason.MALFORMED_CAPTIONS),
        ("a.ass", "just words", Reason.MALFORMED_CAPTIONS),
        ("a.txt", "\x01\0\x02 binary", Reason.MALFORMED_CAPTIONS),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_name(name, content, reason):
    with pytest.raises(BadRecording, match=name) as caught:
        parse_captions(content, name)
    assert caught.value.reason == reason


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_CAPTION_BYTES", 100)
    (path := tmp_path / "a.srt").write_text(FORMATS["srt"])
    with pytest.raises(BadRecording, match="limit"):
        read_captions(path)


@given(st.sampled_from(list(FORMATS.values())), st.sampled_from(CAPTION_SUFFIXES), st.data())
def test_damaged_files_give_ordered_cues_or_a_reason(content, suffix, data):
    start = data.draw(st.integers(0, len(content)))
    damaged = content[:start] + data.draw(st.text(max_size=5)) + content[start + data.draw(st.integers(0, 30)) :]
    try:
        starts = [cue.span.start for cue in parse_captions(damaged, f"a{suffix}").cues if cue.span]
    except BadRecording as error:
        assert error.reason in (Reason.EMPTY_CAPTIONS, Reason.MALFORMED_CAPTIONS)
    else:
        assert starts == sorted(starts)


def real_tracks(shared_data):
    folder = shared_data / "captions"
    unreadable = ("empty", "no_captions", "invalid_format")
    return [file for file in sorted(folder.glob("*/*")) if not file.name.startswith(unreadable)]


def test_real_tracks_give_a_line_for_each_cue(shared_data):
    for file in real_tracks(shared_data):
        if file.parent.name in ("tears-of-steel", "deadline"):
            text = file.read_text("utf-16" if file.name == "TOS-no.srt" else "utf-8-sig")
            cues = read_captions(file).cues
            assert len(cues) == text.count("-->"), file.name
            assert all(cue.text in text and "-->" not in cue.text for cue in cues), file.name


def test_real_automatic_tracks_give_each_timed_word_once(shared_data):
    for file in (shared_data / "captions/youtube-automatic").iterdir():
        # YouTube writes each new line in a cue's second row: an account of the text that owes nothing to ours.
        rows = [block.split("\n") for block in file.read_text().split("\n\n")[1:] if block.strip()]
        captions = read_captions(file)
        assert captions.automatic
        assert [cue.text for cue in captions.cues] == [re.sub("<.*?>", "", row[2]) for row in rows if row[2].strip()]


def test_real_tracks_read_alike_however_they_were_saved(shared_data, tmp_path):
    compared = 0
    for file in real_tracks(shared_data):
        text, expected = file.read_text("utf-16" if file.name == "TOS-no.srt" else "utf-8-sig"), labels(file)
        pages = CODE_PAGES.get(file.stem[-2:], ["cp1252"])
        saved = [save(text) for way, save in WAYS_TO_SAVE.items() if way != "Windows-1252"]
        saved += [text.encode(page) for page in pages if text.encode(page, "replace").decode(page) == text]
        for content in saved[:: 4 if len(text) > 100_000 else 1]:
            (path := tmp_path / f"Sous-titres d'été 2{file.suffix.upper()}").write_bytes(content)
            assert labels(path) == expected, (file.name, content[:40])
            compared += 1
    assert compared > 300
