"""dl-benchmark's XML configs. Their values are parsed, and never evaluated."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn
from xml.etree import ElementTree

from pareflow.backends.paddle.config import ALGORITHMS, PaddleConfig
from pareflow.backends.paddle.record import PaddleFiles
from pareflow.errors import PareflowError, did_you_mean
from pareflow.images.preprocessing import Preprocessing

_MAX_BYTES = 2**20
_TAGS = {
    "Model": ("Name", "PathPrefix", "ModelDir", "ModelFileName", "ParamsFileName"),
    "Dataset": (
        "Name",
        "Path",
        "Mean",
        "Std",
        "ChannelSwap",
        "BatchSize",
        "BatchNum",
        "ResizeResolution",
    ),
    "QuantizationParameters": ("InputShape", "InputName", "SaveDir", "Algorithm"),
}
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class Config:
    name: str  # for messages
    model: PaddleFiles
    images: Path
    preprocessing: dict[str, Any]  # changes; without a crop, it is the model's own size
    input_name: str
    output: Path
    options: PaddleConfig


def read_configs(file: Path, defaults: PaddleConfig) -> list[Config]:
    """`defaults` gives what the file cannot say, or leaves empty."""
    root, configs = _parse(file), []
    if root.tag != "QuantizationConfigs" or not len(root) or any(e.tag != "Config" for e in root):
        raise PareflowError(f"{file} is not a list of <Config> inside <QuantizationConfigs>.")
    for number, element in enumerate(root, 1):
        try:
            configs.append(_config(f"Config {number}", _values(element), defaults))
        except PareflowError as error:
            raise PareflowError(f"{file}, Config {number}: {error}") from None
    return configs


class _WithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, *declaration: object) -> NoReturn:
        raise ElementTree.ParseError("a config has no DOCTYPE")


def _parse(file: Path) -> ElementTree.Element:
    if file.stat().st_size > _MAX_BYTES:
        raise PareflowError(f"{file} is over 1 MB, so it is not a config.")
    try:
        return ElementTree.parse(file, ElementTree.XMLParser(target=_WithoutEntities())).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise PareflowError(f"{file} is not valid XML in UTF-8: {error}.") from None


def _values(config: ElementTree.Element) -> dict[str, str]:
    """By tag, and empty where it is absent. The two names are of no use."""
    values, seen = {tag: "" for tags in _TAGS.values() for tag in tags}, set()
    for section in config:
        if section.tag not in _TAGS:
            raise PareflowError(f"<{section.tag}> is unknown.{did_you_mean(section.tag, _TAGS)}")
        for element in section:
            tag, known = element.tag, _TAGS[section.tag]
            if tag not in known:
                raise PareflowError(f"<{section.tag}> has no <{tag}>.{did_you_mean(tag, known)}")
            if (section.tag, tag) in seen or len(element):
                raise PareflowError(f"<{tag}> must be given once, as plain text.")
            seen.add((section.tag, tag))
            values[tag] = (element.text or "").strip()
    return values


def _config(name: str, values: dict[str, str], defaults: PaddleConfig) -> Config:
    for tag, folder in {"Path": "of photographs", "SaveDir": "to write to"}.items():
        if not values[tag]:
            raise PareflowError(f"<{tag}> is empty. Give the folder {folder}.")
    changes: dict[str, Any] = {}
    for tag, option in {"BatchSize": "batch_size", "BatchNum": "batch_nums"}.items():
        if sizes := _whole_numbers(values, tag, lengths=[1]):
            changes[option] = sizes[0]
    if algo := values["Algorithm"]:
        changes["algo"] = {known.lower(): known for known in ALGORITHMS}.get(algo.lower(), algo)
    return Config(
        name=name,
        model=_model(values),
        images=_path(values["Path"]),
        preprocessing=_preprocessing(values),
        input_name=values["InputName"],
        output=_path(values["SaveDir"]),
        options=defaults.updated(**changes),
    )


def _path(text: str) -> Path:
    return Path(text.replace("\\", "/")).expanduser()


def _model(values: dict[str, str]) -> PaddleFiles:
    folder, prefix = _path(values["ModelDir"]), _path(values["PathPrefix"])
    if values["ModelFileName"]:
        program = (folder if values["ModelDir"] else prefix.parent) / values["ModelFileName"]
    elif values["PathPrefix"] or values["ModelDir"]:
        program = (
            Path(f"{prefix}.pdmodel") if values["PathPrefix"] else PaddleFiles.at(folder).program
        )
    else:
        raise PareflowError("<Model> names no file. Give <PathPrefix>, or <ModelFileName>.")
    parameters = values["ParamsFileName"]
    return (
        PaddleFiles(program, program.parent / parameters) if parameters else PaddleFiles.of(program)
    )


def _preprocessing(values: dict[str, str]) -> dict[str, Any]:
    shape = _whole_numbers(values, "InputShape", lengths=[3, 4])[-3:]
    last = bool(shape) and shape[2] in (1, 3) and shape[0] not in (1, 3)
    depth, *crop = (shape[2], *shape[:2]) if last else shape or [3]
    if depth not in (1, 3):
        raise PareflowError(f"<InputShape> {shape} is not of the form [3, 224, 224].")
    # Empty ones leave the pixels from 0 to 1, as in dl-benchmark.
    mean = _numbers(values, "Mean", lengths=[1, depth]) or [0]
    std = _numbers(values, "Std", lengths=[1, depth]) or [255]
    if not 0 <= min(mean) <= max(mean) <= 255 or min(std) < 1 or 0 < max(mean) < 1:
        raise PareflowError(
            "<Mean> and <Std> are on the 0–255 scale, as [123.675, 116.28, 103.53] and [58.395, "
            "57.12, 57.375] are."
        )
    changes: dict[str, Any] = {
        "channels": "grey" if depth == 1 else _colour_order(values),
        "mean": [value / 255 for value in mean],
        "std": [value / 255 for value in std],
    }
    resize = _whole_numbers(values, "ResizeResolution", lengths=[1, 2])
    # OpenCV's order, width first, unless it repeats the input's.
    resize = (resize * 2)[:2] if resize == crop else (resize * 2)[:2][::-1]
    if crop:
        Preprocessing().updated(changes := changes | {"crop": crop, "resize": resize or crop})
    return changes | ({"resize": resize} if resize else {})


def _colour_order(values: dict[str, str]) -> str:
    swap = tuple(_numbers(values, "ChannelSwap", lengths=[3]))
    if order := {(): "bgr", (0, 1, 2): "bgr", (2, 1, 0): "rgb"}.get(swap):  # type: ignore[arg-type]
        return order
    raise PareflowError(
        f"<ChannelSwap> {values['ChannelSwap']} is not a colour order that a model takes. Use "
        "[2, 1, 0] for RGB, or [0, 1, 2] for BGR. Channels go first by themselves."
    )


def _numbers(values: dict[str, str], tag: str, lengths: list[int]) -> list[float]:
    """With or without brackets, and with commas or spaces between them."""
    text = values[tag]
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    words = inner.replace(",", " ").split()
    numbers = [float(word) for word in words if re.fullmatch(_NUMBER, word)]
    if words and not (len(numbers) == len(words) in lengths and all(map(math.isfinite, numbers))):
        counts = " or ".join(map(str, dict.fromkeys(lengths)))
        raise PareflowError(f"<{tag}> is '{text[:80]}'. It must be {counts} number(s).")
    return numbers


def _whole_numbers(values: dict[str, str], tag: str, lengths: list[int]) -> list[int]:
    numbers = _numbers(values, tag, lengths)
    sizes = numbers[1:] if len(numbers) == 4 else numbers  # a batch size may be -1
    if not all(size.is_integer() and 1 <= size <= 8192 for size in sizes):
        raise PareflowError(f"<{tag}> is '{values[tag]}'. It must be whole, from 1 to 8,192.")
    return list(map(int, numbers))
