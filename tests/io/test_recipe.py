import pytest

from owsmith import UserError, load_recipe

pytestmark = pytest.mark.model_free


def test_a_file_is_laid_over_its_base_however_it_was_saved(tmp_path):
    text = 'base = "owsm-v4"\r\n[filter]\r\nlanguages = ["de", "pt-BR"]\r\n[input]\r\nlicenses = ["cc by-sa"]\r\n'
    for encoding in ("utf-8", "utf-8-sig"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        recipe = load_recipe(tmp_path / "mine.toml")
        assert (recipe.filter.languages, recipe.input.licenses) == (("deu", "por"), ("CC-BY-SA",))
        assert (recipe.filter.score_quantile, recipe.splits) == (0.1, load_recipe().splits)


@pytest.mark.parametrize("name", ["default", "owsm-v4"])
def test_a_written_recipe_reads_back(tmp_path, name):
    (tmp_path / "recipe.toml").write_text(load_recipe(name).to_toml())
    assert load_recipe(tmp_path / "recipe.toml") == load_recipe(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[filter]\nmin_scor = 0.5", "no setting filter.min_scor: did you mean filter.min_score"),
        ("min_score = 0.5", "did you mean filter.min_score"),
        ("[filter]\nmin_score = 50", "bad filter.min_score"),
        ('[filter]\nlanguages = ["Klingon"]', "not a language code"),
        ('[output]\naudio = "mp3"', "'flac' or 'opus'"),
        ("[filter]\nmin_score = 0,5", "line 2"),
        ('base = "other"', "bad base"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_a_stored_recipe_loses_its_retired_settings_and_a_changed_one_is_reported(tmp_path, recipe, caplog):
    (path := tmp_path / "recipe.toml").write_text("[filter]\nchar_error_scale = 1.5\nmax_witness_dispute = 1.0\n")
    assert load_recipe(path) == recipe
    (message,) = caplog.messages
    assert "filter.max_witness_dispute, which is retired: set filter.max_label_error" in message
