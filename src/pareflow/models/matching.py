"""The check that every export must pass: ONNX Runtime gives what the framework gives."""

import logging
from collections.abc import Callable, Iterable

import numpy as np
from onnx import ModelProto

from pareflow.arrays import Arrays
from pareflow.errors import PareflowError
from pareflow.graph.difference import difference
from pareflow.graph.sessions import open_session, run_session

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # of the largest value; float32 rounding alone is about a thousandth of this
BATCH_SIZES = (1, 3)  # not the 2 that is traced


def require_match(
    exported: ModelProto,
    original: Callable[[Arrays], Arrays],
    examples: Iterable[Arrays],
    *,
    subject: str,
    framework: str,
    tolerance: float = TOLERANCE,
) -> None:
    session, worst = open_session(exported, threads=0), 0.0
    if fixed := [x.shape[0] for x in session.get_inputs() if isinstance(x.shape[0], int)]:
        raise PareflowError(
            f"{subject} exports only at batch size {fixed[0]}. Let its code take the batch size "
            "from its input."
        )
    names = [declared.name for declared in session.get_inputs()]
    for arrays in examples:
        expected = original(arrays)
        if not all(np.isfinite(output).all() for output in expected):
            raise PareflowError(f"{subject} gives NaN or infinity. Check its weights.")
        actual = run_session(session, dict(zip(names, arrays, strict=True)), "the export")
        if not (error := difference(list(expected), actual).relative) <= tolerance:
            raise PareflowError(
                f"The ONNX export of {subject} differs from {framework} by {error:.2g} of the "
                f"largest score, at batch size {len(arrays[0])}. Its forward pass may be random, "
                "or branch on its input."
            )
        worst = max(worst, error)
    logger.info("ONNX Runtime matches %s within %.0e of the largest score", framework, worst)
