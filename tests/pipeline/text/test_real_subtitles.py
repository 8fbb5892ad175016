"""Test subtitles as people make them: names, marks, masks, highlights, two languages, and TTML by its specification."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owsmith.pipeline.captions.read import parse_captions, read_captions
from owsmith.pipeline.measure.bilingual import split_languages
from owsmith.pipeline.text.clean import clean_text, is_sung
from owsmith.pipeline.text.machine_captions import detect_machine_captions
from owsmith.pipeline.text.masked_words import has_masked_word
from owsmith.pipeline.text.split_lines import cues_to_lines
from owsmith.schemas.recording import Cue, Span

pytestmark = pytest.mark.model_free


@pytest.mark.parametrize(
    ("raw", "text", "speaker"),
    [
        ("ana reyes: we are glad", "we are glad", "ana reyes"),
        ("Ana Reyes (she/her): we are glad", "we are glad", "Ana Reyes"),
        ("Li, Wei: we are glad", "we are glad", "Li, Wei"),
        ("Ana's iPhone: we are glad", "we are glad", "Ana's iPhone"),
        ("иван петров: мы рады", "мы рады", "иван петров"),
        ("المذيع: مرحبا بكم", "مرحبا بكم", "المذيع"),
        ("ANNA:\nWe are glad", "We are glad", "ANNA"),
        ("<v.loud Esme>It's a blue apple tree!</v>", "It's a blue apple tree!", "Esme"),
        ("- Anna: Yes.\n- Ben: No.", "Yes. No.", ""),
        ("We meet at 10:30 today", "We meet at 10:30 today", ""),
        ("（田中）持ちましょう。", "持ちましょう。", "田中"),
        ("佐藤≫家を出ました。", "家を出ました。", "佐藤"),
        ("♪～ 働いています。→", "働いています。", ""),
        ("≪ごはんを食べます。", "ごはんを食べます。", ""),
        ("＜表情が柔和だった。＞", "表情が柔和だった。", ""),
        ("《红楼梦》是一部小说。", "《红楼梦》是一部小说。", ""),
        ("いいえ、行（い）きません。", "いいえ、行きません。", ""),
        ("这个（很好）地方", "这个地方", ""),
        ('Perdió el "Henry". -Le promete', 'Perdió el "Henry". Le promete', ""),
        ('Perdió el ""Henry""." -Le promete', 'Perdió el ""Henry""." Le promete', ""),
        ("<c.color#FFF>a</c> <ruby>漢<rt.small>かん</rt></ruby>", "a 漢", ""),
        ("WELL <COMMA> IS IT <QUESTIONMARK> <SIL>", "WELL, IS IT?", ""),
    ],
)
def test_a_label_has_only_what_is_spoken_and_the_name_is_kept_apart(raw, text, speaker):
    line = cues_to_lines([Cue(raw), Cue(raw)])[0]
    assert (line.text, line.speaker) == (text, speaker)


def test_words_before_a_colon_are_left_for_the_aligner_to_decide():
    line, *_ = cues_to_lines([Cue("here is the thing: it works"), Cue("Does it?"), Cue("Yes.")])
    assert (line.text, line.bare, line.speaker_given(line.text)) == ("here is the thing: it works", "it works", "")


@pytest.mark.parametrize(
    "raw",
    [
        *("we are [&nbsp;__&nbsp;] to", "[ __ ]", "we are g*** to", "oh sh*t", "*** off and ***", "what the #@$%!"),
        *(
            "f*** this s***",
            "so [inaudible 00:12] then",
            "(Unintelligible)",
            "das [unverständlich]",
            "и [неразборчиво]",
        ),
        *("so (( )) then", "the ___ was", "（聞き取れず）です"),
    ],
)
def test_a_masked_or_inaudible_word_leaves_its_mark_in_the_label(raw):
    assert all(map(has_masked_word, clean_text(raw)))


@pytest.mark.parametrize(
    "raw", ["die Lehrer*innen", "*laughs* yes", "[Music] yes", "2 * 3", "me@example.com", "in C# now", "No!!!", "a_b"]
)
def test_other_stars_and_brackets_are_no_masks(raw):
    assert not has_masked_word(clean_text(raw).text)


def test_lyrics_are_told_by_their_notes():
    assert [*map(is_sung, ("♪ la la ♪", "<i># la la #</i>", "♪～ 働く", "the #1 song"))] == [True, True, False, False]


def srt(texts, seconds=0.4):
    return "".join(
        f"00:{n * seconds:06.3f} --> 00:{(n + 1) * seconds:06.3f}\n{text}\n\n" for n, text in enumerate(texts)
    )


def highlighted(line, opening, closing):
    words = line.split()
    return [" ".join([*words[:at], opening + word + closing, *words[at + 1 :]]) for at, word in enumerate(words)]


LINES = st.lists(st.sampled_from(["we are glad to", "no no no", "of the"]), min_size=1, max_size=6)


@given(LINES, st.sampled_from([("<u>", "</u>"), ('<font color="#0f0">', "</font>"), ("<c.on>", "</c>")]))
def test_a_line_with_a_moving_highlight_folds_into_one_cue_though_it_is_said_twice(lines, tags):
    cues = parse_captions(srt([text for line in lines for text in highlighted(line, *tags)]), "a.srt").cues
    assert [clean_text(cue.text).text for cue in cues] == lines
    assert [cue.span.end - cue.span.start for cue in cues] == pytest.approx([0.4 * len(it.split()) for it in lines])


def test_a_line_that_grows_by_words_folds_and_one_that_is_said_again_does_not():
    growing = ["we", "we are", "we are glad", "to", "to be", "to be here"]
    assert [cue.text for cue in parse_captions(srt(growing), "a.srt").cues] == ["we are glad", "to be here"]
    assert len(parse_captions(srt(["<i>Say it again.</i>"] * 3, seconds=1.5), "a.srt").cues) == 3


def test_a_script_that_says_a_line_again_is_not_machine_made():
    assert not detect_machine_captions(["Now, say it with me."] * 12)


def test_a_line_that_starts_with_clock_times_is_text():
    text = "The trains leave at\n10:30, 11:45 and noon.\n10:30, 11:45\nBe early."
    assert "\n".join(cue.text for cue in parse_captions(text, "a.txt").cues) == text
    assert [cue.text for cue in parse_captions(srt([text]), "a.srt").cues] == [text]


def ttml(body, head="", settings=""):
    names = "".join(
        f' xmlns:tt{name[0]}="http://www.w3.org/ns/ttml#{name}"' for name in ("styling", "parameter", "metadata")
    )
    document = f'<tt xmlns="http://www.w3.org/ns/ttml"{names} {settings}><head>{head}</head><body>{body}</body></tt>'
    return parse_captions(document, "a.ttml").cues


@pytest.mark.parametrize(
    ("body", "settings", "spans"),
    [
        ('<div timeContainer="seq"><p dur="2s">a</p><p begin="1s" dur="2s">b</p></div>', "", [(0, 2), (3, 5)]),
        ('<div><p><span begin="1s" end="2s">a</span> <span begin="2s" end="4s">b</span></p></div>', "", [(1, 4)]),
        ('<div><p begin="1s">a</p><p begin="3s" end="4s">b</p></div>', "", [(1, 3), (3, 4)]),
        ('<div><p begin="25t" end="50t">a</p></div>', 'ttp:frameRate="25"', [(1, 2)]),
        ('<div begin="10s" end="13s"><p begin="1s" end="9s" dur="5s">a</p></div>', "", [(11, 13)]),
        ("<div><p>a</p></div>", "", [None]),
    ],
)
def test_ttml_is_timed_as_its_specification_says(body, settings, spans):
    assert [cue.span for cue in ttml(body, settings=settings)] == spans


def test_ttml_ruby_and_speakers_may_be_given_by_reference():
    styles = (
        '<style xml:id="t" tts:ruby="text"/><style xml:id="small" style="t"/><style xml:id="c" tts:ruby="container"/>'
    )
    agent = '<metadata><ttm:agent xml:id="a" type="person"><ttm:name type="full">Aki</ttm:name></ttm:agent></metadata>'
    ruby = '<span style="c">\n<span>家</span>\n<span style="small">いえ</span>\n</span>'
    (cue,) = ttml(
        f'<div><p begin="0s" end="1s" ttm:agent="a">{ruby}です</p></div>', f"<styling>{styles}</styling>{agent}"
    )
    assert (cue.text, cue.speaker) == ("家です", "Aki")


ENGLISH = ["We are glad to see you here.", "The weather is very nice today.", "Where have you been all this time?"]
GERMAN = [
    "Wir freuen uns, dich hier zu sehen.",
    "Das Wetter ist heute sehr schön.",
    "Wo bist du die ganze Zeit gewesen?",
]


def test_two_languages_in_one_cue_or_in_cues_of_the_same_times_become_two_tracks():
    pairs = [(Span(at, at + 1), *pair) for at, pair in enumerate(zip(GERMAN, ENGLISH, strict=True))]
    in_one = [Cue(f"{upper}\n{lower}", span) for span, upper, lower in pairs]
    apart = [Cue(text, span) for span, *texts in pairs for text in texts]
    for cues in (in_one, apart):
        tracks = split_languages([*cues, Cue("Thank you very much for coming.", Span(5, 6))])
        texts = {language: [cue.text for cue in track] for language, track in tracks.items()}
        assert texts == {"deu": GERMAN, "eng": [*ENGLISH, "Thank you very much for coming."]}


CHINESE = [
    "今天的天气非常好。",
    "我们明天一起去 Tesco 买东西吧！",
    "这本书我已经看过两遍了。",
    "请把窗户关上。",
]
RUSSIAN = [
    "Сегодня хорошая погода.",
    "Пойдём завтра в магазин!",
    "Я уже читал эту книгу.",
    "Закрой окно, холодно.",
]


@pytest.mark.parametrize(
    ("language", "texts", "form"),
    [
        *(("deu", GERMAN, form) for form in ("{0} / {1}", "{1}|{0}", "<i>{0}</i> // {1}")),
        *(("zho", CHINESE, form) for form in ("{0}{1}", "{1} {0}")),
        *(("rus", RUSSIAN, form) for form in ("{0} {1}", "{1} {0}")),
    ],
)
def test_two_languages_in_one_row_become_two_tracks(language, texts, form):
    pairs = list(zip(texts, ENGLISH, strict=False))
    tracks = split_languages([Cue(form.format(*pair), Span(n, n + 1)) for n, pair in enumerate(pairs)])
    assert [(own.text, english.text) for own, english in zip(tracks[language], tracks["eng"], strict=True)] == pairs


def test_foreign_words_and_slashes_make_no_second_track():
    mixed = ["我最近在学 machine learning", "这个叫做 neural network", *CHINESE]
    for texts in (mixed, [" / ".join(pair) for pair in zip(ENGLISH, ENGLISH[::-1], strict=True)]):
        assert not split_languages([Cue(text, Span(n, n + 1)) for n, text in enumerate(texts)])


def test_two_rows_in_one_language_stay_one_track(shared_data):
    for path in (shared_data / "captions/tears-of-steel").iterdir():
        cues = read_captions(path).cues
        assert not split_languages([cue for cue in cues if "\n" in cue.text])
        assert not split_languages([Cue(cue.text.replace("\n", " / "), cue.span) for cue in cues if "\n" in cue.text])
