"""Texts and helpers that the tests of test sets share."""

from support import selected, spoken

from owsmith.pipeline.decontaminate.overlap import lines_with_same_text

SENTENCES = ["MISTER LEE BOUGHT FORTY TWO APPLES AT THE CAFÉ NEAR HIS HOUSE", "WE SAILED BEFORE THE DAWN", "YES IT IS"]
SAILED = "we sailed before the dawn"
OTHER = "nobody had told the cook"


def excluded(tmp_path, exclusion, texts, language="eng"):
    """Returns the indices of the texts that stand in the test sets."""
    selection = selected(tmp_path, "a", spoken(texts, language=language))
    assert len(selection.kept) == len(texts)
    return sorted(lines_with_same_text(selection, exclusion.phrases))
