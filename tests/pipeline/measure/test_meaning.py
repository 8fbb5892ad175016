"""Test the check on the meaning of translations, with the real sentence encoder."""

import pytest
from support import evidence_of, spoken

from owsmith.pipeline.measure.meaning import score_translations
from owsmith.pipeline.measure.models import Models
from owsmith.schemas.evidence import AlignedTranslation

PAIRS = {
    "The ferry leaves the harbour at seven.": "Die Fähre verlässt den Hafen um sieben.",
    "My sister keeps bees behind the barn.": "Meine Schwester hält Bienen hinter der Scheune.",
    "It has not rained for three weeks.": "Es hat seit drei Wochen nicht geregnet.",
    "Could you close the window, please?": "Könntest du bitte das Fenster schließen?",
    "Nobody knew the answer.": "Niemand wusste die Antwort.",
    "We painted the kitchen yellow.": "Wir haben die Küche gelb gestrichen.",
}
GERMAN = list(PAIRS.values())


@pytest.fixture
def scores(recipe):
    def scores_of(texts, target="deu", source="eng"):
        track = evidence_of(spoken(list(PAIRS), language=source)).captions
        translations = [AlignedTranslation(target, at, at + 1, text) for at, text in enumerate(texts)]
        return [
            each.score for each in score_translations(translations, track, Models(recipe.measure).sentence_encoder())
        ]

    return scores_of


def test_only_the_line_that_means_something_else_fails(scores, recipe):
    accepted = map(recipe.translations.accepts, scores([*GERMAN[:2], "Der Zug war voller Studenten.", *GERMAN[3:]]))
    assert list(accepted) == [True, True, False, True, True, True]


def test_a_track_that_is_one_cue_out_fails_whole(scores):
    assert max(scores(GERMAN[1:] + GERMAN[:1])) < 0.5


def test_a_single_pair_can_be_judged(scores):
    assert scores(GERMAN[1:2])[0] < 0.5 < 0.9 < scores(GERMAN[:1])[0]


@pytest.mark.parametrize("languages", [{"target": "gle"}, {"source": "kin"}])
def test_a_language_that_the_encoder_lacks_is_unchecked_and_stays_out_by_default(scores, recipe, languages):
    assert set(scores(GERMAN, **languages)) == {None}
    assert not recipe.translations.accepts(None)
    assert recipe.changed(translations={"unchecked": True}).translations.accepts(None)
