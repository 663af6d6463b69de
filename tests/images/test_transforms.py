from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import timm
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import models, transforms

from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import preprocess, resize_and_crop
from pareflow.models.sources import open_source

ONE_GREY_LEVEL = 1.01 / 255 / 0.224


def noise(height, width):
    """The worst case for aliasing."""
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def as_pillow(photograph):
    return Image.fromarray(photograph[..., ::-1])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    height=st.integers(1, 300),
    width=st.integers(1, 300),
    crop=st.integers(1, 70),
    margin=st.integers(0, 9),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
)
def test_resize_and_crop_match_torchvision(height, width, crop, margin, interpolation):
    photograph = 64 + noise(height, width) // 2  # or clipping would tell which axis went first
    ours = resize_and_crop(photograph, Preprocessing(crop + margin, (crop, crop), interpolation))
    resize = transforms.Resize(crop + margin, transforms.InterpolationMode(interpolation))
    reference = np.array(transforms.CenterCrop(crop)(resize(as_pillow(photograph))))
    difference = np.abs(ours[..., ::-1].astype(int) - reference)
    assert difference.max() <= 2  # a level for rounding after each of two passes


@pytest.mark.parametrize(
    "name", ["resnet18.tv_in1k", "resnet18.a1_in1k", "convnextv2_nano.fcmae_ft_in22k_in1k_384"]
)
def test_a_full_size_photograph_matches_timms_own_preprocessing(name):
    source, photograph = open_source(f"timm:{name}"), noise(2000, 3000)
    module = source.architecture()
    reference = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    difference = (
        preprocess(photograph, source.preprocessing(module))
        - reference(as_pillow(photograph)).numpy()
    )
    assert np.abs(difference).max() < ONE_GREY_LEVEL


def test_torchvisions_own_preprocessing_is_matched_where_opencvs_resize_is_not():
    photograph = noise(1500, 1500)
    reference = models.ResNet50_Weights.DEFAULT.transforms()(as_pillow(photograph)).numpy()
    preprocessing = open_source("torchvision:resnet50").preprocessing(None)
    assert np.abs(preprocess(photograph, preprocessing) - reference).max() < ONE_GREY_LEVEL
    aliased = cv2.resize(photograph, (232, 232))
    assert np.abs(preprocess(aliased, preprocessing) - reference).mean() > 10 * ONE_GREY_LEVEL


@pytest.mark.parametrize(
    ("channels", "expected"), [("rgb", [250, 100, 10]), ("bgr", [10, 100, 250]), ("grey", [135])]
)
def test_channel_order_and_arguments_left_alone(channels, expected):
    photograph = np.full((9, 12, 3), [10, 100, 250], np.uint8)
    photograph.flags.writeable = False
    result = preprocess(
        photograph, Preprocessing(8, (4, 6), channels=channels, mean=(0.5,), std=(2,))
    )
    assert result.shape == (len(expected), 4, 6)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result[:, 0, 0], (np.array(expected) / 255 - 0.5) / 2, atol=1e-6)


def test_what_is_not_overridden_follows_what_is():
    changed = Preprocessing().updated({"crop": 112, "channels": "bgr"})
    assert (changed.resize, changed.crop, changed.mean) == (128, (112, 112), (0.406, 0.456, 0.485))


def test_an_oblong_crop_has_the_same_margin_on_each_side():
    assert Preprocessing().updated({"crop": [224, 112]}).resize == (256, 128)
    assert Preprocessing(256, (256, 128)).updated({"crop": 128}).resize == 128


@pytest.mark.parametrize(
    ("changes", "message"), [({"resize": 200}, "at least 224"), ({"channels": "grey"}, "1 value")]
)
def test_impossible_preprocessing_is_refused(changes, message):
    with pytest.raises(PareflowError, match=message):
        Preprocessing().updated(changes)


@pytest.mark.parametrize("shape", [(300, 451), (700, 333), (40, 40)])
def test_every_way_in_which_a_timm_model_crops_or_pads_is_matched(shape):
    photograph = 64 + noise(*shape) // 2  # nothing clips, so either axis may go first
    configs = (timm.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained())
    ways = {(c["crop_mode"], c["crop_pct"] > 1, c["interpolation"]): c for c in configs}
    assert {("border", False, "bicubic"), ("center", True, "bicubic")} <= ways.keys()
    for config in ways.values():
        module = SimpleNamespace(pretrained_cfg=config)
        reference = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
        preprocessing = open_source("timm:resnet18").preprocessing(module)
        difference = (
            preprocess(photograph, preprocessing) - reference(as_pillow(photograph)).numpy()
        )
        assert np.abs(difference).max() < 2 * ONE_GREY_LEVEL


def test_a_crop_does_not_depend_on_how_the_cpu_adds(monkeypatch):
    photograph, preprocessing = noise(900, 1300), Preprocessing(interpolation="bicubic")
    ours = resize_and_crop(photograph, preprocessing)
    monkeypatch.setattr(cv2, "gemm", lambda a, b, *_: a.astype(float) @ b.astype(float))
    assert np.array_equal(ours, resize_and_crop(photograph, preprocessing))
