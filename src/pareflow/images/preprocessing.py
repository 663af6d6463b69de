"""How a model wants its photographs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pareflow.errors import PareflowError


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop or pad the centre, order the channels, then `(pixel / 255 - mean) / std`.

    The defaults are ImageNet's usual ones.
    """

    resize: int | tuple[int, int] = 256  # one side, or height and width
    crop: tuple[int, int] = (224, 224)  # height and width
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # in the order of `channels`
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    channels_last: bool = False  # as Keras has it
    resize_side: Literal["shorter", "longer"] = "shorter"
    pad: tuple[float, ...] | None = None  # RGB from 0 to 1, where the crop passes the edge

    def __post_init__(self) -> None:
        resized = as_pair(self.resize)
        if len(self.pad or ()) == 2 or (self.pad is None and self.resize_side == "longer"):
            raise PareflowError("Preprocessing: set pad to 1 or 3 values, such as [0] for black.")
        if self.pad is None and (resized[0] < self.crop[0] or resized[1] < self.crop[1]):
            raise PareflowError(
                f"Preprocessing: crop {list(self.crop)} does not fit in resize {self.resize}. "
                f"Set resize to at least {max(self.crop)}."
            )
        if not {len(self.mean), len(self.std)} <= {1, self.depth}:
            raise PareflowError(
                f"Preprocessing: with channels: {self.channels}, set mean and std to "
                f"{self.depth} value(s) each."
            )

    @property
    def depth(self) -> int:
        return 1 if self.channels == "grey" else 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the model's input, for one photograph."""
        return (*self.crop, self.depth) if self.channels_last else (self.depth, *self.crop)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with values from JSON or YAML. What is not given follows what is."""
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()
        }
        if "crop" in values:
            values["crop"] = as_pair(values["crop"])
            values.setdefault("resize", self._resize_for(values["crop"]))
        if {self.channels, values.get("channels")} == {"rgb", "bgr"}:
            values = {"mean": self.mean[::-1], "std": self.std[::-1]} | values
        return replace(self, **values)

    def scaled_to(self, crop: tuple[int, int]) -> Self:
        """For a smaller input. It shows the same part of a photograph, or the middle of that."""
        scale = max(new / old for new, old in zip(crop, self.crop, strict=True))
        height, width = (max(round(side * scale), 1) for side in as_pair(self.resize))
        resize = height if isinstance(self.resize, int) else (height, width)
        return replace(self, resize=resize, crop=crop)

    def _resize_for(self, crop: tuple[int, int]) -> int | tuple[int, int]:
        """The resize that leaves the same margin around another crop."""
        # One side alone would have to cover an oblong's length, and leave out most of the picture.
        turns_oblong = self.crop[0] == self.crop[1] and crop[0] != crop[1] and self.pad is None
        if isinstance(self.resize, int) and not turns_oblong:
            return round(self.resize * max(crop) / max(self.crop))
        height, width = (round(as_pair(self.resize)[i] * crop[i] / self.crop[i]) for i in (0, 1))
        return height, width


def as_pair(size: int | Sequence[int]) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
