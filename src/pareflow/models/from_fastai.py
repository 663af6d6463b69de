"""A fastai learner to ONNX, with its normalisation, resizing and class names."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pareflow.errors import PareflowError, explaining
from pareflow.graph.files import write_onnx
from pareflow.images.preprocessing import Preprocessing, as_pair
from pareflow.images.synthetic import clouds
from pareflow.images.transforms import preprocess
from pareflow.models.card import Card
from pareflow.models.classifier import Classifier
from pareflow.models.export import exported
from pareflow.models.files import require_file
from pareflow.models.from_torch import TensorNames
from pareflow.models.loading import count_outputs
from pareflow.models.tidying import as_shapes

_ALIKE = 0.2  # of a picture's spread. Rounding a crop otherwise gives 0.1, and padding it over 0.5


def fastai2onnx(
    fastai_path: str | os.PathLike[str],
    input_shape: Sequence[int | None] | None,
    onnx_path: str | os.PathLike[str],
    input_names: TensorNames = None,
    output_names: TensorNames = None,
    *,
    trust: bool = False,
    preprocessing: Mapping[str, Any] | None = None,
) -> Path:
    """Export a file from `Learner.export`. It is a pickle, so it loads only with `trust=True`.

    `input_shape` is None for the size that the learner resizes to. The ONNX model takes normalised
    images and gives logits; its card says how to normalise, and names the classes.
    """
    sized = {} if input_shape is None else {"crop": as_shapes(input_shape)[0][-2:]}
    model = load_fastai(Path(fastai_path), {**sized, **(preprocessing or {})}, trust=trust)
    return write_onnx(exported(model, input_names, output_names), Path(onnx_path))


def load_fastai(file: Path, changes: Mapping[str, Any], *, trust: bool) -> Classifier:
    learner = _unpickle(require_file(file), trust)
    module = learner.model.cpu().float().eval()
    preprocessing = _preprocessing(learner, changes, file)
    outputs = count_outputs(module, preprocessing, file.name)
    names = tuple(map(str, getattr(learner.dls, "vocab", ())))
    card = Card(file.name, preprocessing, outputs, names if len(names) == outputs else ())
    return Classifier(module, card)


def _unpickle(file: Path, trust: bool) -> Any:
    if not trust:
        raise PareflowError(
            f"{file} is a pickle, which can run any code as it loads. If you trust it, say so with "
            "trust=True, --trust or `model.trust: true`."
        )
    advice = "Install pareflow's `fastai` extra."
    with explaining("fastai cannot be imported", advice, kind=ImportError):
        from fastai.learner import Learner, load_learner
    try:
        with warnings.catch_warnings(action="ignore"):  # that it is a pickle
            learner = load_learner(file, cpu=True)
    except Exception as error:  # unpickling may raise anything
        cause = " ".join(str(error.__context__ or error).split()).rstrip(".")
        raise PareflowError(
            f"fastai cannot load {file}: {cause}. It must come from Learner.export(), and every "
            "function that it names must be importable."
        ) from error
    if not isinstance(learner, Learner):
        raise PareflowError(f"{file} is not a fastai learner. Make one with Learner.export().")
    return learner


def _preprocessing(learner: Any, changes: Mapping[str, Any], file: Path) -> Preprocessing:
    """Read from the learner's transforms, and then tried against them on two pictures."""
    loader = learner.dls.valid
    transforms = {type(each).__name__: each for each in (*loader.after_item, *loader.after_batch)}
    resizes = any(getattr(each, "size", None) for each in transforms.values())
    if not resizes and "crop" not in changes:
        raise PareflowError(f"{file} does not resize its images. Give an input shape, or `crop`.")
    shapes = [(480, 720), (720, 480)] if resizes else [as_pair(changes["crop"])]
    pattern = 255 * clouds((5, 6, 3), seed=0)
    pictures = [cv2.resize(pattern, shape[::-1]).astype(np.uint8) for shape in shapes]
    with explaining(f"{file} does not take one image"):
        loaders = (learner.dls.test_dl([x[..., ::-1].copy()], num_workers=0) for x in pictures)
        expected = np.stack([loader.one_batch()[0][0] for loader in loaders])
        _, depth, height, width = expected.shape

    normalise = transforms.get("Normalize")
    own = Preprocessing(
        resize=_resize(transforms, (height, width)),
        crop=(height, width),
        channels="grey" if depth == 1 else "rgb",
        mean=_values(normalise.mean) if normalise else (0.0,),
        std=_values(normalise.std) if normalise else (1.0,),
    )
    ours = np.stack([preprocess(picture, own) for picture in pictures])
    difference = np.abs(ours - expected).mean(axis=(1, 2, 3)).max() / expected.std()
    if difference > _ALIKE and "resize" not in changes:
        raise PareflowError(
            f"pareflow cannot prepare images as {file} does ({', '.join(transforms)}): it only "
            f"resizes, crops and normalises. To accept that, give the preprocessing "
            f"`resize: {max(height, width)}`."
        )
    return own.updated(changes)


def _resize(transforms: Mapping[str, Any], crop: tuple[int, int]) -> int | tuple[int, int]:
    if cropping := transforms.get("RandomResizedCrop"):  # squashes with a margin, then crops
        width, height = cropping.size
        margin = math.ceil(max(width, height) * cropping.val_xtra / 8) * 8
        return round(crop[0] * (1 + margin / height)), round(crop[1] * (1 + margin / width))
    squashes = getattr(transforms.get("Resize"), "method", None) == "squish"
    return crop if squashes else max(crop)


def _values(tensor: Any) -> tuple[float, ...]:
    return tuple(round(value, 7) for value in tensor.flatten().tolist())
