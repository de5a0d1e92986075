import pytest

from sar_detect.errors import UsageError
from sar_detect.runtime.presets import PRESETS
from sar_detect.training.recipe import read_recipe

GOOD = "models:\n  a: {architecture: {yolo: n}}\n"


def test_fine_tuning_gives_the_default_search_in_its_order_but_for_the_sieve():
    recipe = read_recipe("fine-tune")
    starts = [recipe.models[name].start_from if name in recipe.models else name for name in recipe.products]
    assert [*starts, "bundled:sieve"] == [f"bundled:{name}" for name in PRESETS["balanced"].models]


def test_without_unlabelled_photos_no_model_is_trained_just_to_label_them():
    recipe = read_recipe("paper")
    assert list(recipe.models) == ["first_s", "first_x", "s", "x"]
    assert list(recipe.without_ssod().models) == recipe.without_ssod().products == ["s", "x"]


def test_set_changes_a_top_key_one_model_or_every_model():
    recipe = read_recipe("paper", ["seed=3", "epochs=2", "x.paste.count=7", "ssod.ratio=2", "s.paste=null"])
    first_s, first_x, s, x = recipe.models.values()
    assert recipe.seed == 3 and {model.epochs for model in recipe.models.values()} == {2}
    assert (first_x.paste.count, x.paste.count, s.paste) == (3, 7, None)
    assert (first_s.ssod, s.ssod.ratio, x.ssod.ratio) == (None, 2, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_text(f"hold_out: [Šibenik, 2024]\n{GOOD}", encoding, newline="\r\n")
    assert read_recipe(str(path), ["learning_rate=1e-4"]).hold_out == ["Šibenik", "2024"]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", [], "it needs the key `models`"),
        ("models:\n\ta: 1", [], "not valid YAML"),
        ("models: {a: {}}", [], "a needs an architecture"),
        ("models: {../a: {start_from: b}}", [], "should match pattern"),
        ("models: {a: {start_from: b}, b: {start_from: c}}", [], "a learns from b, so must come after it"),
        (GOOD + "  b: {start_from: a, ssod: {teachers: [a]}}", ["a.role=teacher"], "is not exported"),
        (GOOD + "  a: {architecture: {yolo: s}}", [], "has the key a twice"),
        (GOOD, ["epoch=3"], "models.a.epoch: there is no such key"),
        (GOOD, ["search_with=[b]"], "not one of the exported models"),
        (GOOD, ["search_with=[a, a]"], "names a twice"),
        (GOOD, ["prune_to=0.5"], "needs a trained model to start from"),
        (GOOD + "  b: {start_from: a, alarms_from: a}", ["a.role=teacher"], "cannot search"),
        (GOOD, ["epochs"], "KEY=VALUE"),
        (GOOD, ["person_px=[9"], r"--set person_px=\[9 is not valid YAML"),
        (GOOD, ["person_px=[40, 20]"], "the smallest size, then the largest"),
        (GOOD, ["crop_px=100"], "multiple of 32"),
        (GOOD, ["learning_rate=.inf"], "finite"),
        (GOOD, ["assign=eiou"], "'mmd', 'iou'"),
        (GOOD, ["ssod={teachers: [t], label_from_score: 0.3}"], "greater than 0.5"),
        (GOOD, ["ssod={teachers: [t], ground_below_score: 0.8}"], "must not be above label_from_score"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, overrides, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_recipe(str(tmp_path / "mine.yaml"), overrides)


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UsageError, match="bundled, fine-tune, paper"):
        read_recipe("finetune")
