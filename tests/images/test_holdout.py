from collections import Counter

import numpy as np
import photographs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pareflow.images.holdout import hold_out
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import draw_from_folder
from pareflow.images.transforms import normalise
from pareflow.prune.views import HELD_OUT_EVERY, views_of


@pytest.mark.parametrize("classes", range(1, 21))
@pytest.mark.parametrize("count", [40, 256, 1024])
def test_every_class_is_on_both_sides_and_in_every_prefix_that_is_used(classes, count):
    labels = np.arange(count) % classes  # as a draw gives them
    for side in hold_out(labels.tolist(), seed=0):
        for most in (classes, 32, 64, count):
            counts = np.bincount(labels[side[:most]], minlength=classes)
            assert counts.min() >= max(counts.max() - 1, 1)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 20), min_size=2, max_size=300), st.integers(0, 9))
def test_any_classes_are_divided_whole_and_repeatably(classes, seed):
    fit, check = hold_out(classes, seed)
    assert (fit, check) == hold_out(classes, seed)
    assert sorted(fit + check) == list(range(len(classes)))
    assert 0 < len(check) <= len(fit)
    divisible = {each for each, size in Counter(classes).items() if size > 1}
    assert all(divisible <= {classes[number] for number in side} for side in (fit, check))


def test_a_fifth_of_each_class_is_checked_and_the_seed_says_which():
    classes = ["common"] * 200 + ["rare"] * 50
    first, second = (hold_out(classes, seed).check for seed in (0, 1))
    assert Counter(classes[number] for number in first) == {"common": 40, "rare": 10}
    assert set(first) != set(second)
    assert len(hold_out(range(5000), 0).check) == 256


def test_refitting_and_int8_hold_out_the_same_photographs(tmp_path):
    photographs.write_classes(tmp_path / "files", {"red": 20, "blue": 20})
    crops = draw_from_folder(tmp_path / "files", tmp_path / "crops", Preprocessing(4, (4, 4)), 99)

    def which(image):
        inputs = [normalise(crops.pixels(n), crops.preprocessing) for n in range(len(crops))]
        return next(n for n, each in enumerate(inputs) if np.array_equal(each, image))

    fitting, aside = ({which(image) for image in side} for side in (crops.fit, crops.check))
    images, held = (
        next(views_of(crops, crops.preprocessing, 0).batches(16)),
        np.arange(16) % HELD_OUT_EVERY == 0,
    )
    for side, chosen in ((fitting, images[~held]), (aside, images[held])):
        assert set(map(which, chosen)) <= side
        assert {crops.names[which(each)].partition("/")[0] for each in chosen} == {"red", "blue"}
