"""How the command line and the pipeline's steps talk to the user."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pareflow.errors import PareflowError

_PIPELINE_EXTRA = (
    *("dvc", "jinja2", "matplotlib", "onnxscript", "safetensors", "snakemake", "timm", "torch"),
    "torchvision",
)


@contextmanager
def console(prefix: str) -> Iterator[None]:
    """Show the library's log, and end with one message, not a traceback, on a user's error."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(prefix)s: %(message)s", defaults={"prefix": prefix}))
    logger = logging.getLogger("pareflow")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except (PareflowError, OSError) as error:
        sys.exit(f"{prefix}: error: {error}")
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _PIPELINE_EXTRA:
            raise
        sys.exit(
            f"{prefix}: error: This needs {package}. Install pareflow with its `pipeline` extra, "
            'as in: pip install ".[pipeline]"'
        )
    except KeyboardInterrupt:
        logger.warning("interrupted")
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
