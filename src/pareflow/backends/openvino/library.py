"""Importing OpenVINO without its telemetry."""

import sys
from functools import cache
from typing import Any

from pareflow.errors import UnavailableError, first_line

_CONVERTER = "openvino.tools.ovc"


@cache
def openvino_core() -> Any:
    """Its converter reports each import to Intel. The runtime does without one that is missing."""
    blocked = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise UnavailableError(
            f"OpenVINO cannot be imported: {first_line(error)}. Install the `openvino` extra."
        ) from error
    finally:
        if blocked:  # the user may still import it
            del sys.modules[_CONVERTER]
    return openvino.Core()
