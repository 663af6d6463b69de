"""The types of a model's inputs and outputs."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Sequence[Array]
