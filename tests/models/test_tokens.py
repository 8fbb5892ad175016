import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st
from small_models import vocabulary
from support import WHISPER_TINY, rows

import owsmith
from owsmith import UserError
from owsmith.models import hub
from owsmith.models.tokens.multitask import MAX_PROMPT_TOKENS, ctc_example, decoder_example
from owsmith.models.tokens.owsm import OwsmVocabulary, train_vocabulary
from owsmith.models.tokens.sentencepiece_model import PieceType, parse_model
from owsmith.models.tokens.whisper import WhisperVocabulary

ROW = {
    "language": "deu",
    "target_language": "eng",
    "task": "st",
    "text": "The tide is in. See",
    "segments": [{"start": 0.0, "end": 1.007, "text": "The tide is in."}, {"start": 1.5, "end": 29.9, "text": "See"}],
    "transcript": "Ein Segel",
    "prev_text": "the sea",
}
LOOKALIKES = [
    "<na>",
    "<eng><asr>",
    "<0.00>",
    "<eos>",
    "<unk>",
    "<s>",
    "<0x41>",
    "<|endoftext|>",
    "<|1.00|>",
    "＜na＞",
    " ",
]


@pytest.fixture(scope="module")
def whisper():
    return WhisperVocabulary.load(hub.fetch(WHISPER_TINY), 51_865)


def spelt(tokens):
    known = vocabulary()
    return "".join(known.decode([token]) or known.tokens[token] for token in tokens)


@given(
    st.lists(st.sampled_from(LOOKALIKES) | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="▁")))
)
@example(LOOKALIKES)
def test_any_text_stays_text(whisper, parts):
    text = " ".join("".join(parts).split())
    for known in (vocabulary(), whisper):
        tokens = known.encode(text)
        assert known.decode(tokens).strip() == text
        assert all(token < known.end and known.time_of(token) is None for token in tokens)
    assert all(vocabulary().spellings[token] for token in vocabulary().encode(text))


def test_a_row_in_each_form_of_the_format():
    timed = decoder_example(vocabulary(), ROW, shift=0.2)
    assert spelt(timed.context) == "<sop> the sea<sos>"
    assert spelt(timed.target) == "<deu><st_eng><0.20> The tide is in.<1.20><1.70> See<30.00><eos>"
    assert spelt(timed.transcript) == " Ein Segel"
    plain = decoder_example(vocabulary(), ROW | {"task": "asr"}, timestamps=False, previous=False)
    assert spelt(plain.context + plain.target) == "<sos><deu><asr><notimestamps> The tide is in. See<eos>"
    assert spelt(decoder_example(vocabulary(), ROW | {"task": "nospeech", "text": ""}).target) == "<nospeech><eos>"
    assert decoder_example(vocabulary(), ROW | {"transcript": None}).transcript is None
    assert len(decoder_example(vocabulary(), ROW | {"prev_text": "sea " * 999}).context) == MAX_PROMPT_TOKENS + 2
    example = ctc_example(
        vocabulary(), ROW | {"language": "eng", "target_language": "deu"}, language=False, previous=False
    )
    assert [*map(spelt, example)] == [
        "<nolang><st_deu>",
        "<na>",
        "<eng><st_deu> The tide is in. See",
        "<eng><st_deu> Ein Segel",
    ]


def test_whispers_form_is_that_of_its_own_tokenizer(whisper):
    import transformers

    theirs = transformers.AutoTokenizer.from_pretrained(hub.fetch(WHISPER_TINY))
    context, answer, *_ = decoder_example(whisper, ROW)
    assert context + answer == theirs.encode(
        "<|startofprev|> the sea<|startoftranscript|><|de|><|translate|>"
        "<|0.00|> The tide is in.<|1.00|><|1.50|> See<|29.90|><|endoftext|>",
        add_special_tokens=False,
    )
    with pytest.raises(UserError, match="cannot translate into 'fra': give one of the codes eng"):
        decoder_example(whisper, ROW | {"target_language": "fra"})
    with pytest.raises(UserError, match="knows no language 'Klingon'"):
        whisper.language("Klingon")


def test_languages_answer_to_any_tag_whichever_codes_the_model_has():
    two_letters = train_vocabulary(["a b"], ["de", "en", "zh"], ["en"])
    assert [two_letters.tokens[token] for token in two_letters.language_and_task("zh-Hans", "eng")] == [
        "<zh>",
        "<st_en>",
    ]
    assert two_letters.language_and_task("deu", "de-AT")[1] == two_letters.transcribe
    members = train_vocabulary(["a b"], ["cmn", "zho", "nob", "arb", "arz"])
    named = [members.tokens[members.language_and_task(tag)[0]] for tag in ("zh", "cmn", "no", "ar", "arz")]
    assert named == ["<zho>", "<cmn>", "<nob>", "<arb>", "<arz>"]


def test_a_tokenizer_from_a_corpus_has_its_words_and_languages(corpus, tmp_path):
    trained = owsmith.train_tokenizer(corpus, size=2000)
    text = rows(corpus / "data/train")[0]["text"]
    assert trained.size <= 2000
    assert list(trained.languages) == ["eng"]
    assert len(trained.encode(text)) < 0.7 * len(vocabulary().encode(text))
    trained.save(tmp_path)
    assert OwsmVocabulary.load(tmp_path).encode(text) == owsmith.train_tokenizer(corpus, size=2000).encode(text)
    with pytest.raises(UserError, match="no text"):
        train_vocabulary([" "], ["eng"])


def test_a_parsed_sentencepiece_model_has_its_pieces_and_keeps_their_scores():
    serialised = train_vocabulary(["The tide is in."], ["eng"]).pieces
    model = parse_model(serialised)
    original, copy = (
        sentencepiece.SentencePieceProcessor(model_proto=proto) for proto in (serialised, model.SerializeToString())
    )
    ids = range(len(original))
    types = {piece.piece: piece.type for piece in model.pieces}
    assert list(types) == [original.id_to_piece(index) for index in ids]
    assert [types[piece] for piece in ("e", "<unk>", "<s>", "<eng>", "<0x41>")] == [
        PieceType.NORMAL,
        PieceType.UNKNOWN,
        PieceType.CONTROL,
        PieceType.USER_DEFINED,
        PieceType.BYTE,
    ]
    assert [copy.get_score(index) for index in ids] == [original.get_score(index) for index in ids]
