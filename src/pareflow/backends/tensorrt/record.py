"""The file beside an engine: which host it is for, and what it was built from."""

import hashlib
import logging
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pareflow.backends.tensorrt.cuda.driver import Gpu
from pareflow.backends.tensorrt.signature import Signature
from pareflow.errors import PareflowError
from pareflow.formats import Stored, sha256_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fingerprint:
    """An engine is right only where all of these are as they were when it was built."""

    gpu: str | None
    capability: str | None
    platform: str
    flavour: str | None
    version: str | None

    @classmethod
    def here(cls, gpu: Gpu | None, flavour: str | None, version: str | None) -> Self:
        system = f"{platform.system()} {platform.machine()}"
        return cls(
            gpu.name if gpu else None, gpu.capability if gpu else None, system, flavour, version
        )

    @property
    def folder(self) -> str:
        gpu = f"{self.gpu} sm{self.capability}" if self.gpu else "no gpu"
        parts = gpu, self.platform, f"{self.flavour} {self.version}"
        return "_".join(re.sub(r"[^a-z0-9.]+", "-", part.lower()).strip("-") for part in parts)

    def __str__(self) -> str:
        gpu = f"{self.gpu} (compute capability {self.capability})" if self.gpu else "no GPU"
        library = f"{self.flavour} {self.version}" if self.flavour else "no TensorRT"
        return f"{gpu}, {self.platform}, {library}"


@dataclass(frozen=True)
class HashedFile:
    file: str
    sha256: str

    @classmethod
    def of(cls, file: Path) -> Self:
        return cls(str(file), sha256_of(file))


@dataclass(frozen=True)
class ProfileCheck:
    """One profile at its largest batch size, against ONNX Runtime."""

    batch: int
    error: float
    allowed: float
    # The medians of trtexec's own benchmark, where it built the engine.
    trtexec_ms: float | None = None
    trtexec_with_transfers_ms: float | None = None


@dataclass(frozen=True)
class EngineRecord(Stored, format="engine"):
    fingerprint: Fingerprint
    precision: str
    signature: Signature
    onnx: HashedFile
    cache: HashedFile | None
    use_sparsity: bool
    workspace_size: int | None
    rebuild: str  # the command
    size_bytes: int
    sha256: str
    trials: list[ProfileCheck]  # empty only where there was no GPU to run it on
    accuracy_unchecked: bool = False  # int8 from a cache alone

    def save(self, engine: Path) -> None:
        self.write(record_of(engine))

    @classmethod
    def load(cls, engine: Path) -> Self:
        if not record_of(engine).exists():
            raise PareflowError(
                f"{engine} has no {record_of(engine).name} beside it, so there is no telling which "
                "GPU it is for. Build one here: pareflow engine MODEL.onnx -o FOLDER"
            )
        return cls.read(record_of(engine))

    def warn_if_unchecked(self, engine: Path) -> None:
        if self.accuracy_unchecked:
            logger.warning(
                "The accuracy of %s is unknown: it was rounded to int8 from a cache alone, and no "
                "photograph has checked it. Before you ship it, run `pareflow quantize` with "
                "--images, and build from the cache in the folder that it writes.",
                engine,
            )

    def require_fit(self, engine: Path, content: bytes, here: Fingerprint) -> None:
        if len(content) != self.size_bytes:
            problem = (
                f"is truncated or was replaced: it has {len(content):,} bytes, and its record says "
                f"{self.size_bytes:,}"
            )
        elif hashlib.sha256(content).hexdigest() != self.sha256:
            problem = "is damaged or was replaced: it does not match its record"
        elif here != self.fingerprint:
            problem = "is for another host"
        else:
            return
        raise self.refusal(engine, problem, here)

    def refusal(self, engine: Path, problem: str, here: Fingerprint) -> PareflowError:
        return PareflowError(
            f"{engine} {problem}.\n  Built with: {self.fingerprint}\n  This host:  {here}\n"
            f"  Rebuild it: {self.rebuild}"
        )


def record_of(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def engine_name(precision: str) -> str:
    return f"model.{precision}.engine"


def engines_in(folder: Path) -> list[Path]:
    """In a folder that `pareflow engine` or the pipeline wrote, those of every host."""
    return sorted(folder.glob(f"*/{engine_name('*')}"))
