"""How the command line and the pipeline's steps talk to the user."""

import errno
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pareflow.errors import PareflowError

logger = logging.getLogger("pareflow")

_PIPELINE_EXTRA = (
    *("dvc", "jinja2", "matplotlib", "onnxscript", "safetensors", "snakemake", "timm", "torch"),
    "torchvision",
)
_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")


@contextmanager
def console(prefix: str) -> Iterator[None]:
    """Show the library's log, and end with one message, not a traceback, on a user's error."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(prefix)s: %(message)s", defaults={"prefix": prefix}))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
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
    except Exception as error:
        if _is_a_full_disk(error):
            sys.exit(f"{prefix}: error: The disk is full. Make room, and run the command again.")
        if isinstance(error, PareflowError | OSError):
            sys.exit(f"{prefix}: error: {error}")
        raise
    finally:
        logger.removeHandler(handler)


@contextmanager
def logged_to(file: Path) -> Iterator[None]:
    """Replaces `file` with the library's log, and the traceback that the console may not show."""
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, "w", "utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    except BaseException:
        traceback.print_exc(file=handler.stream)
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()


def _is_a_full_disk(error: BaseException | None) -> bool:
    """Libraries wrap it in errors of their own, and compiled ones keep only its words."""
    while error and not any(words in str(error) for words in _FULL_DISK):
        error = error.__cause__ or error.__context__
    return error is not None
