"""dl-benchmark's XML configs. Their values are parsed, and never evaluated."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn
from xml.etree import ElementTree

from pydantic import BeforeValidator

from pareflow.backends.paddle.config import ALGORITHMS, PaddleConfig
from pareflow.backends.paddle.record import PaddleFiles
from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.sections import Section, Side
from pareflow.yaml_files import require_size

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_COLOUR_ORDERS = {(): "bgr", (0, 1, 2): "bgr", (2, 1, 0): "rgb"}


class PaddleJob(NamedTuple):
    """A Paddle model to quantize."""

    model: PaddleFiles
    images: Path
    preprocessing: dict[str, Any] | None  # changes; without a crop, it is the model's own size
    output: Path
    options: PaddleConfig
    input_name: str = ""


def _numbers(*counts: int) -> BeforeValidator:
    """From text with or without brackets, and with commas or spaces between them."""

    def parse(text: str) -> tuple[float, ...]:
        inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
        words = inner.replace(",", " ").split()
        numbers = [float(word) for word in words if re.fullmatch(_NUMBER, word)]
        if words and not (
            len(numbers) == len(words) in counts and all(map(math.isfinite, numbers))
        ):
            raise ValueError(f"'{text[:80]}' must be {' or '.join(map(str, counts))} number(s).")
        return tuple(int(n) if n.is_integer() else n for n in numbers[-3:])  # less any batch size

    return BeforeValidator(parse)


class _Model(Section):
    Name: str = ""
    PathPrefix: str = ""
    ModelDir: str = ""
    ModelFileName: str = ""
    ParamsFileName: str = ""


class _Dataset(Section):
    Name: str = ""
    Path: str = ""
    Mean: Annotated[tuple[float, ...], _numbers(1, 3)] = ()
    Std: Annotated[tuple[float, ...], _numbers(1, 3)] = ()
    ChannelSwap: Annotated[tuple[int, ...], _numbers(3)] = ()
    BatchSize: Annotated[tuple[Side, ...], _numbers(1)] = ()
    BatchNum: Annotated[tuple[Side, ...], _numbers(1)] = ()
    ResizeResolution: Annotated[tuple[Side, ...], _numbers(1, 2)] = ()


class _Parameters(Section):
    InputShape: Annotated[tuple[Side, ...], _numbers(3, 4)] = ()
    InputName: str = ""
    SaveDir: str = ""
    Algorithm: str = ""


class _Entry(Section):
    Model: _Model
    Dataset: _Dataset
    QuantizationParameters: _Parameters


def read_jobs(file: Path, defaults: PaddleConfig) -> list[PaddleJob]:
    """One for each <Config>. `defaults` gives what the file cannot say, or leaves empty."""
    root, jobs = _parse(file), []
    if root.tag != "QuantizationConfigs" or not len(root) or any(e.tag != "Config" for e in root):
        raise PareflowError(f"{file} is not a list of <Config> inside <QuantizationConfigs>.")
    for number, element in enumerate(root, 1):
        try:
            jobs.append(_job(_Entry.parse(_sections(element)), defaults))
        except PareflowError as error:
            raise PareflowError(f"{file}, Config {number}: {error}") from None
    return jobs


class _WithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, *declaration: object) -> NoReturn:
        raise ElementTree.ParseError("a config has no DOCTYPE")


def _parse(file: Path) -> ElementTree.Element:
    require_size(file)
    try:
        return ElementTree.parse(file, ElementTree.XMLParser(target=_WithoutEntities())).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise PareflowError(f"{file} is not valid XML in UTF-8: {error}.") from None


def _sections(config: ElementTree.Element) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for section in config:
        texts = sections.setdefault(section.tag, {})
        for element in section:
            if element.tag in texts or len(element):
                raise PareflowError(f"<{element.tag}> must be given once, as plain text.")
            texts[element.tag] = (element.text or "").strip()
    return sections


def _job(entry: _Entry, defaults: PaddleConfig) -> PaddleJob:
    dataset, parameters = entry.Dataset, entry.QuantizationParameters
    if not dataset.Path:
        raise PareflowError("<Path> is empty. Give the folder of photographs.")
    if not parameters.SaveDir:
        raise PareflowError("<SaveDir> is empty. Give the folder to write to.")
    sizes = {"batch_size": dataset.BatchSize, "batch_nums": dataset.BatchNum}
    changes: dict[str, Any] = {option: size[0] for option, size in sizes.items() if size}
    if algo := parameters.Algorithm:
        changes["algo"] = {known.lower(): known for known in ALGORITHMS}.get(algo.lower(), algo)
    return PaddleJob(
        model=_files(entry.Model),
        images=_path(dataset.Path),
        preprocessing=_preprocessing(dataset, parameters.InputShape),
        output=_path(parameters.SaveDir),
        options=defaults.updated(**changes),
        input_name=parameters.InputName,
    )


def _path(text: str) -> Path:
    return Path(text.replace("\\", "/")).expanduser()


def _files(model: _Model) -> PaddleFiles:
    folder, prefix = _path(model.ModelDir), _path(model.PathPrefix)
    if model.ModelFileName:
        program = (folder if model.ModelDir else prefix.parent) / model.ModelFileName
    elif model.PathPrefix or model.ModelDir:
        program = Path(f"{prefix}.pdmodel") if model.PathPrefix else PaddleFiles.at(folder).program
    else:
        raise PareflowError("<Model> names no file. Give <PathPrefix>, or <ModelFileName>.")
    name = model.ParamsFileName
    return PaddleFiles(program, program.parent / name) if name else PaddleFiles.of(program)


def _preprocessing(dataset: _Dataset, shape: tuple[int, ...]) -> dict[str, Any]:
    last = bool(shape) and shape[2] in (1, 3) and shape[0] not in (1, 3)
    depth, *crop = (shape[2], *shape[:2]) if last else shape or [3]
    if depth not in (1, 3):
        raise PareflowError(f"<InputShape> {[*shape]} is not of the form [3, 224, 224].")
    # Empty ones leave the pixels from 0 to 1, as in dl-benchmark.
    mean, std = dataset.Mean or [0], dataset.Std or [255]
    if not 0 <= min(mean) <= max(mean) <= 255 or min(std) < 1 or 0 < max(mean) < 1:
        raise PareflowError(
            "<Mean> and <Std> are on the 0–255 scale, as [123.675, 116.28, 103.53] and [58.395, "
            "57.12, 57.375] are."
        )
    if not (channels := "grey" if depth == 1 else _COLOUR_ORDERS.get(dataset.ChannelSwap)):
        raise PareflowError(
            f"<ChannelSwap> {[*dataset.ChannelSwap]} is not a colour order that a model takes. Use "
            "[2, 1, 0] for RGB, or [0, 1, 2] for BGR. Channels go first by themselves."
        )
    changes: dict[str, Any] = {
        "channels": channels,
        "mean": [v / 255 for v in mean],
        "std": [v / 255 for v in std],
    }
    # OpenCV's order, width first, unless it repeats the input's.
    resize = [*dataset.ResizeResolution]
    resize = (resize * 2)[:2] if resize == crop else (resize * 2)[:2][::-1]
    if crop:
        Preprocessing().updated(changes := changes | {"crop": crop, "resize": resize or crop})
    return changes | ({"resize": resize} if resize else {})
