"""The models of the GPU benchmarks, made by the verbs. What a work folder has already is kept."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from commands import run_pareflow

from pareflow import Stopwatch, onnx2trt
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.flavour import Flavour
from pareflow.backends.tensorrt.record import engine_name
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.errors import UnavailableError
from pareflow.images.classes import ClassIndex
from pareflow.images.crops import Crops
from pareflow.images.sets import draw_from_folder
from pareflow.models.card import ONNX
from pareflow.models.metadata import read_card
from pareflow.quantize.cache import CACHE

BATCHES = (1, 100)
# Each source, and how its variants are pruned. A budget factors layers, and a ratio does not.
FAMILIES = {
    "resnet18": ("timm:resnet18.tv_in1k", {"shrunken": "--macs=0.5", "narrow": "--ratio=0.25"}),
    "resnet50": ("timm:resnet50.a1_in1k", {"shrunken": "--macs=0.5"}),
    "mobilenetv3": ("timm:mobilenetv3_small_100.lamb_in1k", {"shrunken": "--macs=0.75"}),
}
DENSE = "dense"


@dataclass(frozen=True)
class Model:
    family: str
    variant: str
    work: Path
    photographs: Path  # to calibrate with
    level: int | None = None  # of TensorRT's optimization

    @property
    def folder(self) -> Path:
        return self.work / f"{self.family}-{self.variant}"

    @property
    def source(self) -> str:
        return FAMILIES[self.family][0]

    def onnx(self) -> Path:
        if not (file := self.folder / ONNX).exists():
            goal = FAMILIES[self.family][1].get(self.variant)
            verb = ("prune", goal, "--images", self.photographs) if goal else ("export",)
            run_pareflow(*verb, self.source, "-o", self.folder)
        return file

    def cache(self) -> Path:
        if not (file := self.folder / "int8" / CACHE).exists():
            run_pareflow("quantize", self.onnx(), "--images", self.photographs, "-o", file.parent)
        return file

    def engine(self, precision: str) -> Path:
        if not (file := self.folder / engine_name(precision)).exists():
            with Stopwatch() as watch:
                onnx2trt(
                    self.onnx(),
                    file,
                    precision,
                    self.cache(),
                    batch_sizes=BATCHES,
                    optimization_level=self.level,
                )
            print(f"built {file} in {watch.elapsed:.0f} s", flush=True)
        return file

    def crops(self, photographs: Path, labelled: bool = False) -> Crops:
        card = read_card(self.onnx())
        folder = self.work / "crops" / self.family / ("evaluation" if labelled else "calibration")
        classes = ClassIndex(card.class_names, card.outputs) if labelled else None
        if not folder.exists():
            draw_from_folder(photographs, folder, card.preprocessing, 50_000, classes)
        crops = Crops.load(folder)
        assert crops.labels or not labelled, f"{photographs} needs a folder per class"
        return crops


def variants(family: str, given: argparse.Namespace) -> list[Model]:
    names = DENSE, *FAMILIES[family][1]
    return [Model(family, name, given.work, given.calibration, given.level) for name in names]


def options(description: str | None, families: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument("work", type=Path, help="keeps the models and engines between runs")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(families))
    return parser


def tensorrt_or_exit() -> Flavour:
    try:
        toolchain = Toolchain.that_runs(BuildConfig())
    except UnavailableError as reason:
        print(f"not measured: {reason}")
        raise SystemExit from None
    print(toolchain.fingerprint)
    assert isinstance(toolchain.tool, Flavour)
    return toolchain.tool
