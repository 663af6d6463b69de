"""The ways in: PyTorch, Keras and fastai, with the real packages, and anyone's ONNX file."""

import os

import numpy as np
import onnx
import onnxruntime
import photographs
import pytest
import torch
from onnx_models import Builder, resnet, run
from torch import nn
from typer.testing import CliRunner

from pareflow import fastai2onnx, keras2onnx, torch2onnx
from pareflow.cli import app
from pareflow.cli.photographs import preprocessing_of
from pareflow.errors import PareflowError
from pareflow.images.loading import read_photograph
from pareflow.images.transforms import preprocess
from pareflow.models.card import Cost, Description, why_no_module
from pareflow.models.from_fastai import load_fastai
from pareflow.models.imported import import_model, save_imported
from pareflow.models.metadata import card_in, read_card

UNIT = {"mean": [0], "std": [1]}


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def export(*arguments):
    CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


class TwoWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())

    def forward(self, *inputs):
        image, shift = inputs
        features = self.body(image)
        return {"map": features, "sum": features.mean((2, 3)) + shift}


def test_torch2onnx_takes_several_inputs_and_leaves_the_model_as_it_was(tmp_path):
    model, file = TwoWay().train(), tmp_path / "new/model.onnx"
    torch2onnx(model, [(1, 3, 8, 8), (None, 4)], file, ["image", "shift"], ["map", "sum"])
    assert model.training
    assert model.body[1].num_batches_tracked == 0
    session, inputs = onnxruntime.InferenceSession(file), [noise(5, 3, 8, 8), noise(5, 4)]
    assert [each.shape for each in session.get_inputs()] == [["batch", 3, 8, 8], ["batch", 4]]
    (actual,) = session.run(["sum"], dict(zip(["image", "shift"], inputs, strict=True)))
    expected = model.eval()(*map(torch.tensor, inputs))["sum"].detach()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "names", "message"),
    [
        ((3, 8, 8), None, "starts with the batch size"),
        ((1, 3, None, 8), None, "is not a shape"),
        ((1, 3, 8, 8), ["a", "b"], r"has 1 input\(s\)"),
    ],
)
def test_torch2onnx_says_what_is_wrong_and_keeps_the_earlier_file(tmp_path, shape, names, message):
    (file := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(PareflowError, match=message):
        torch2onnx(nn.Conv2d(3, 4, 3), shape, file, names)
    assert file.read_text() == "earlier"


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture(scope="module")
def keras_model(keras):
    layers = keras.layers
    statistics = {"moving_mean_initializer": "random_normal", "beta_initializer": "random_normal"}
    return keras.Sequential(
        [
            keras.Input((12, 16, 3)),
            layers.RandomFlip(),
            layers.Rescaling(1 / 255),
            layers.Conv2D(8, 3, strides=2, padding="same"),
            layers.BatchNormalization(**statistics),
            layers.ReLU(),
            layers.Dropout(0.5),
            layers.Flatten(),
            layers.Dense(5, activation="softmax"),
        ]
    )


@pytest.mark.parametrize("shape", [None, (12, 16, 3), (1, 12, 16, 3)])
def test_keras2onnx_matches_keras_in_its_own_layout(keras_model, tmp_path, shape):
    file, images = keras2onnx(keras_model, shape, tmp_path / "m.onnx"), 255 * noise(5, 12, 16, 3)
    expected = keras_model.predict(images, verbose=0)
    np.testing.assert_allclose(run(file, images)[0], expected, atol=1e-5)
    assert b"site-packages" not in file.read_bytes()


def test_keras2onnx_takes_several_inputs_and_outputs(keras, tmp_path):
    a, b = keras.Input((4,), name="a"), keras.Input((None, 2), name="b")
    pooled = keras.layers.GlobalAveragePooling1D()(b)
    model = keras.Model([a, b], {"pooled": pooled, "dense": keras.layers.Dense(3)(a)})
    with pytest.raises(PareflowError, match="does not fix the size"):
        keras2onnx(model, None, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(keras2onnx(model, [(4,), (6, 2)], tmp_path / "m.onnx"))
    (actual,) = session.run(["pooled"], {"a": noise(2, 4), "b": noise(2, 6, 2)})
    np.testing.assert_allclose(actual, noise(2, 6, 2).mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_file_gets_a_card_only_from_stated_preprocessing(keras_model, tmp_path, suffix):
    keras_model.save(file := tmp_path / f"model{suffix}")
    with pytest.raises(PareflowError, match="give `mean` and `std`"):
        import_model(file, {}, trust=False)
    export(file, "-o", tmp_path / "out")
    export(file, "-o", tmp_path / "out", "--preprocessing", "{mean: [0], std: [0.003921569]}")
    card = read_card(tmp_path / "out/model.onnx")
    image = preprocess(photographs.pixels("red", 0), card.preprocessing)
    assert (image.shape, card.outputs, card.source) == ((12, 16, 3), 5, file.name)
    assert image[..., 0].min() > 199
    expected = keras_model.predict(image[None], verbose=0)
    np.testing.assert_allclose(
        run(tmp_path / "out/model.onnx", image[None])[0], expected, atol=1e-5
    )


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_keras_file_runs_only_if_trusted(keras, tmp_path, suffix):
    doubling = keras.layers.Lambda(lambda x: 2 * x, output_shape=(4,))
    keras.Sequential([keras.Input((4,)), doubling]).save(file := tmp_path / f"model{suffix}")
    with pytest.raises(PareflowError, match="If you trust it"):
        keras2onnx(file, None, tmp_path / "m.onnx")
    keras2onnx(file, None, tmp_path / "m.onnx", trust=True)
    np.testing.assert_allclose(run(tmp_path / "m.onnx", noise(2, 4))[0], 2 * noise(2, 4))


def learner(folder, resizing, augmenting=()):
    from fastai.vision import all as vision

    photographs.write_classes(folder / "photos", {"red": 3, "blue": 3, "green": 3})
    normalising = vision.Normalize.from_stats([0.3, 0.4, 0.5], [0.2, 0.25, 0.3])
    loaders = vision.ImageDataLoaders.from_folder(
        folder / "photos",
        valid_pct=0.3,
        seed=0,
        item_tfms=resizing(vision),
        batch_tfms=[*(augmenting and augmenting(vision)), normalising],
        bs=2,
        num_workers=0,
    )
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), vision.create_head(8, 3, lin_ftrs=[]))
    made = vision.Learner(loaders, model, path=folder)
    made.export("learner.pkl")
    return made, folder / "learner.pkl"


def test_fastais_normalisation_and_classes_carry_over_and_predictions_agree(tmp_path):
    made, file = learner(tmp_path, lambda vision: vision.Resize(16))
    fastai2onnx(file, None, tmp_path / "model.onnx", trust=True)
    card, photograph = read_card(tmp_path / "model.onnx"), tmp_path / "photos/red/0.png"
    assert card.class_names == ("blue", "green", "red")
    assert (card.preprocessing.mean, card.preprocessing.std) == ((0.3, 0.4, 0.5), (0.2, 0.25, 0.3))
    image = preprocess(read_photograph(photograph), card.preprocessing)
    (logits,) = run(tmp_path / "model.onnx", image[None])
    with made.no_bar():
        np.testing.assert_allclose(
            torch.tensor(logits[0]).softmax(0), made.predict(photograph)[2], atol=0.02
        )


@pytest.mark.parametrize(
    ("resizing", "augmenting", "resize", "crop"),
    [
        (lambda v: v.Resize((16, 24), method="squish"), (), (16, 24), (16, 24)),
        (lambda v: v.RandomResizedCrop(32), (), (40, 40), (32, 32)),
        (lambda v: v.Resize(48), lambda v: v.aug_transforms(size=24, min_scale=0.75), 24, (24, 24)),
    ],
)
def test_fastais_resizing_carries_over(tmp_path, resizing, augmenting, resize, crop):
    _, file = learner(tmp_path, resizing, augmenting)
    preprocessing = load_fastai(file, {}, trust=True).card.preprocessing
    assert (preprocessing.resize, preprocessing.crop) == (resize, crop)


@pytest.mark.parametrize(("size", "method"), [((32, 32), "pad"), ((32, 22), "crop")])
def test_resizing_that_pareflow_cannot_do_is_refused_until_it_is_replaced(tmp_path, size, method):
    _, file = learner(tmp_path, lambda vision: vision.Resize(size, method=method))
    with pytest.raises(PareflowError, match="`resize: 32`"):
        load_fastai(file, {}, trust=True)
    assert load_fastai(file, {"resize": 32}, trust=True).card.preprocessing.crop == size


def test_a_pickle_is_not_opened_unless_it_is_trusted(tmp_path):
    class Tripwire:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    torch.save(Tripwire(), file := tmp_path / "learner.pkl")
    with pytest.raises(PareflowError, match="is a pickle"):
        fastai2onnx(file, None, tmp_path / "model.onnx")
    with pytest.raises(PareflowError, match="--trust"):
        export(file, "-o", tmp_path / "out")
    assert not (tmp_path / "opened").exists()
    with pytest.raises(PareflowError, match=r"must come from Learner\.export"):
        export(file, "-o", tmp_path / "out", "--trust")
    assert (tmp_path / "opened").exists()


def test_an_onnx_file_at_one_batch_size_is_freed_and_costed(tmp_path):
    b = Builder(shape=(1, 3, 16, 16))
    pooled = b.op("GlobalAveragePool", b.conv(b.images, 8))
    scores = b.op("Reshape", pooled, b.constant([1, -1, 1], dtype=np.int64))
    model = import_model(
        b.save(tmp_path / "m.onnx", scores, ir_version=3, opset=9), UNIT, trust=False
    )
    images = noise(3, 3, 16, 16)
    singly = [run(tmp_path / "m.onnx", image[None])[0][0, :, 0] for image in images]
    np.testing.assert_allclose(run(model, images)[0], singly, atol=1e-6)
    assert card_in(model, "").preprocessing.shape == (3, 16, 16)
    save_imported(model, tmp_path / "stored")
    assert Description.load(tmp_path / "stored").cost == Cost(macs=8 * 27 * 256, params=8 * 27)
    assert "m.onnx is used as an ONNX graph" in why_no_module(tmp_path / "stored")


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda b: [resnet(b)], "A classifier gives"),
        (lambda b: [b.head(b.images), b.op("Relu", b.images)], "has one output"),
        (lambda b: [b.op("Softmax", b.head(b.images), axis=0)], "only at batch size 1"),
    ],
)
def test_an_onnx_file_that_is_no_classifier_is_refused(tmp_path, outputs, message):
    b = Builder(shape=(1, 3, 16, 16))
    with pytest.raises(PareflowError, match=message):
        import_model(b.save(tmp_path / "m.onnx", *outputs(b)), UNIT, trust=False)


def test_weights_outside_an_onnx_file_must_be_where_they_are_watched(tmp_path):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.head(resnet(b)))
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="m.onnx.data")
    assert import_model(file, UNIT, trust=False).ByteSize() > file.stat().st_size * 5
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights")
    with pytest.raises(PareflowError, match="would go unnoticed"):
        import_model(file, UNIT, trust=False)


@pytest.mark.parametrize("shape", [(1, 16, 16), (16, 16, 3)])
def test_a_verb_follows_the_layout_of_a_model_with_no_card(tmp_path, shape):
    b = Builder(shape=(1, *shape))
    file = b.save(tmp_path / "m.onnx", b.op("Relu", b.images))
    assert preprocessing_of(file, "{mean: [0], std: [1]}").shape == shape
