"""`calibration.cache` in TensorRT's text format, and beside it what that format cannot hold."""

import re
import struct
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from pareflow.errors import PareflowError, some_of
from pareflow.formats import Stored
from pareflow.images.preprocessing import Preprocessing
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.histogram import Histogram, Range
from pareflow.quantize.layers import find_layers

CACHE = "calibration.cache"
_MAX_BYTES = 64 * 2**20
_MOST_MISFITS = 0.1  # of the layers
_HEADER = re.compile(r"TRT-(\w+)-(\w+)")
_ENTRY = re.compile(r"(.+): ([0-9a-fA-F]{1,8})")  # greedy, as a name may hold ": "
# Tensors that TensorRT's parser makes, and that no ONNX file has.
_TENSORRTS_OWN = re.compile(r"\(Unnamed Layer|ONNXTRT|_output$")


@dataclass(frozen=True)
class Provenance(Stored, format="calibration"):
    """What a cache that pareflow wrote was made from."""

    model_sha256: str
    lineages: dict[str, str]
    method: str
    percentile: float | None
    preprocessing: Preprocessing | None  # None for a function of the user's
    photographs: int
    inputs_sha256: str
    peaks: dict[str, float]  # each tensor's largest magnitude, before any clipping
    ranges: dict[str, Range]  # with their signs, which the text lacks

    INDENT = None


@dataclass(frozen=True)
class Cache:
    ranges: dict[str, Range]
    tensorrt_version: str
    algorithm: str
    origin: Provenance | None = None
    file: Path | None = None  # that holds it, if one does

    def write(self, file: Path) -> Self:
        lines = [f"TRT-{self.tensorrt_version}-{self.algorithm}"]
        lines += [f"{name}: {_bits(span):08x}" for name, span in self.ranges.items()]
        if self.origin:
            replace(self.origin, ranges=self.ranges).write(details_of(file))
        file.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
        return replace(self, file=file)

    @classmethod
    def read(cls, file: Path) -> Self:
        """Where the text and the file beside it disagree, the text holds: it may be edited."""
        version, algorithm, scales = _parse(file)
        origin = Provenance.read(details_of(file)) if details_of(file).exists() else None
        ranges, signed = {}, origin.ranges if origin else {}
        for name, bits in scales.items():
            magnitude = 127 * struct.unpack(">f", bits.to_bytes(4))[0]
            if not 0 <= magnitude < float("inf"):
                raise PareflowError(f"{file}: {bits:08x}, for '{name}', is not a scale.")
            unchanged = name in signed and _bits(signed[name]) == bits
            ranges[name] = signed[name] if unchanged else Range(-magnitude, magnitude)
        # With most scales changed, the text is not edited but another's, saved over pareflow's.
        is_ours = 2 * sum(span == signed.get(name) for name, span in ranges.items()) >= len(ranges)
        return cls(ranges, version, algorithm, origin if is_ours else None, file)

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.origin.preprocessing if self.origin else None

    def require_preprocessing(self, preprocessing: Preprocessing | None) -> None:
        if not (self.preprocessing and preprocessing):
            return
        theirs, ours = asdict(self.preprocessing), asdict(preprocessing)
        if changed := [key for key in ours if ours[key] != theirs[key]]:
            raise PareflowError(
                f"{self.file} was calibrated with another {' and '.join(changed)} in its "
                "preprocessing. Calibrate again."
            )

    def require_match(self, source: FloatModel) -> None:
        if self.origin:
            ours, theirs = source.lineages, self.origin.lineages
            strays = [name for name in theirs if name not in ours]
            changed = [name for name in ours if ours[name] != theirs.get(name, ours[name])]
        else:
            known = source.lineages.keys() | {t.name for t in source.model.graph.initializer}
            strays = [n for n in self.ranges if n not in known and not _TENSORRTS_OWN.search(n)]
            changed = []
        needed = dict.fromkeys(layer.input for layer in find_layers(source.model))
        problems = {
            "computed by other weights or operators": changed,
            "not in the model": strays,
            "not in the cache": [
                n for n in needed if n in source.lineages and n not in self.ranges
            ],
        }
        if listed := [f"{what}: {some_of(names, 5)}" for what, names in problems.items() if names]:
            raise PareflowError(
                f"{self.file} is not a calibration of {source.file}. Tensors {'; '.join(listed)}. "
                "Calibrate this model."
            )

    def require_fit(self, seen: Mapping[str, Histogram], source: FloatModel) -> None:
        """For a cache with no origin: only the values that the model gives can show whose it is."""
        needed = (
            {layer.input for layer in find_layers(source.model)} & seen.keys() & self.ranges.keys()
        )
        misfits = sorted(n for n in needed if not _fits(self.ranges[n].magnitude, seen[n]))
        if len(misfits) > _MOST_MISFITS * len(needed):
            raise PareflowError(
                f"{self.file} was calibrated on other weights, or with other preprocessing: its "
                f"ranges do not fit the values of {some_of(misfits, 5)} in {source.file}. "
                "Calibrate this model."
            )


def _fits(magnitude: float, seen: Histogram) -> bool:
    """Calibrators differ, but none clips the bulk of the values or goes far past the peak."""
    bulk = seen.range("percentile", 99).magnitude
    return not bulk or bulk / 2 <= magnitude <= 3 * seen.extremes.magnitude


def details_of(cache: Path) -> Path:
    return cache.with_name(f"{cache.name}.json")


def _bits(span: Range) -> int:
    # TensorRT refuses a scale of zero, which a tensor that was always zero would get.
    return int.from_bytes(struct.pack(">f", (span.magnitude or 1) / 127))


def _parse(file: Path) -> tuple[str, str, dict[str, int]]:
    if file.stat().st_size > _MAX_BYTES:
        raise PareflowError(f"{file} is over 64 MB, so it is not a calibration cache.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise PareflowError(f"{file} is not UTF-8 text, as a calibration cache is.") from None
    lines = [(n, line.rstrip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or not (header := _HEADER.fullmatch(lines[0][1])):
        raise PareflowError(
            f"{file} is not a calibration cache: it does not begin with a line such as "
            "TRT-8601-EntropyCalibration2."
        )
    scales = {}
    for number, line in lines[1:]:
        # TensorRT drops leading zeros, which no scale above 1e-29 has. So this one was cut short.
        if not (entry := _ENTRY.fullmatch(line)) or (len(entry[2]) < 8 and int(entry[2], 16)):
            raise PareflowError(f"{file}, line {number}, is not of the form `name: 3c008912`.")
        scales[entry[1]] = int(entry[2], 16)
    return header[1], header[2], scales
