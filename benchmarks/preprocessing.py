"""Our preprocessing scores as the model's reference does, on full-size JPEGs too, and its time."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

import cv2
import numpy as np
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

from pareflow import Stopwatch
from pareflow.arrays import Array
from pareflow.images.classes import ClassIndex
from pareflow.images.loading import decode_for, photographs_in, read_photograph
from pareflow.images.transforms import Pixels, preprocess, preprocess_decoded, resized_shape
from pareflow.models.loading import load_model

TARGET = 99.5  # agreement with the reference, in percent


def enlarged(photograph: Pixels, grain: Pixels) -> Pixels:
    """A stand-in for a camera's file: 1,536 pixels on the shorter side, with fine grain."""
    height, width = resized_shape((photograph.shape[0], photograph.shape[1]), 1536)
    large = cv2.resize(photograph, (width, height), interpolation=cv2.INTER_CUBIC)
    tiles = np.tile(grain, (height // len(grain) + 1, width // len(grain) + 1, 1))
    return np.asarray(cv2.addWeighted(large, 1, tiles[:height, :width], 1, -20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder per ImageNet class")
    parser.add_argument("--source", default="timm:resnet18.tv_in1k")
    arguments = parser.parse_args()
    model = load_model(arguments.source)
    preprocessing, classes = model.card.preprocessing, ClassIndex(model.card.class_names, 1000)
    reference = create_transform(**resolve_model_data_config(model.module))
    grain = np.random.default_rng(0).integers(0, 41, (509, 509, 3), np.uint8)

    def by_opencv(file: Path) -> Array:
        pixels = read_photograph(file)
        shape = resized_shape((pixels.shape[0], pixels.shape[1]), preprocessing.resize)
        return preprocess(np.asarray(cv2.resize(pixels, shape[::-1])), preprocessing)

    routes: dict[str, Callable[[Path], Array]] = {
        "timm": lambda file: reference(Image.open(file).convert("RGB")).numpy(),
        "pareflow": lambda file: preprocess(read_photograph(file), preprocessing),
        "Predictor": lambda file: preprocess_decoded(
            decode_for(file, preprocessing), preprocessing
        ),
        "cv2.resize": by_opencv,
    }
    labels, answers, seconds = [], defaultdict(list), defaultdict(list)
    with NamedTemporaryFile(suffix=".jpg") as large, torch.inference_mode():
        for photograph in photographs_in(arguments.photographs, digest=str):
            labels.append(classes.index(photograph.class_folder or ""))
            cv2.imwrite(large.name, enlarged(photograph.decode().pixels, grain))
            for size, file in (("as stored", photograph.file), ("enlarged", Path(large.name))):
                watch, inputs = Stopwatch(clock=time.thread_time).start(), []
                for route in routes.values():
                    inputs.append(route(file))
                    watch.lap()
                seconds[size].append([lap.seconds for lap in watch.laps])
                answers[size].append(model.module(torch.tensor(np.stack(inputs))).argmax(1))

    worst = 100.0
    for size, rows in answers.items():
        predicted, times = np.stack(rows).T, 1000 * np.median(seconds[size], axis=0)
        for name, answer, ms in zip(routes, predicted, times, strict=True):
            top1, agreement = (100 * np.mean(answer == truth) for truth in (labels, predicted[0]))
            print(f"{size:10} {name:11} top-1 {top1:5.1f}  agreement {agreement:5.1f}  {ms:.1f} ms")
        worst = min(worst, 100 * float(np.mean(predicted[1] == predicted[0])))
    sys.exit(worst < TARGET)


if __name__ == "__main__":
    main()
