"""What this host would build with, or why it cannot."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from pareflow.backends.tensorrt import tensorrt8
from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.builder import build_plan
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.cuda.device import Context
from pareflow.backends.tensorrt.cuda.driver import Gpu, cuda_version, find_gpu, require_gpu
from pareflow.backends.tensorrt.flavour import (
    FULL,
    RTX,
    Flavour,
    choose_flavour,
    installed_flavours,
)
from pareflow.backends.tensorrt.networks import strongly_typed
from pareflow.backends.tensorrt.record import Fingerprint
from pareflow.backends.tensorrt.signature import Signature
from pareflow.backends.tensorrt.trtexec import Trtexec
from pareflow.errors import PareflowError


@dataclass(frozen=True)
class Toolchain:
    """Has a flavour or trtexec."""

    gpu: Gpu | None
    flavour: Flavour | None = None
    trtexec: Trtexec | None = None

    @classmethod
    def find(cls, settings: BuildConfig) -> Self:
        """Without a GPU, RTX can still show that a graph builds."""
        if settings.trtexec:
            trtexec = Trtexec.at(settings.trtexec)
            return cls(require_gpu(settings.device), trtexec=trtexec)
        if find_gpu(settings.device) is None and RTX in installed_flavours():
            return cls(None, choose_flavour(RTX))
        return cls.that_runs(settings)

    @classmethod
    def that_runs(cls, settings: BuildConfig) -> Self:
        """One whose engines `InferenceTRT` can load here."""
        gpu, flavour = require_gpu(settings.device), choose_flavour()
        flavour.require_support(gpu, cuda_version())
        if not settings.trtexec:
            return cls(gpu, flavour)
        built = cls(gpu, trtexec=Trtexec.at(settings.trtexec))
        if built.fingerprint != cls(gpu, flavour).fingerprint:
            raise PareflowError(
                f"{settings.trtexec} is TensorRT {built.trtexec}, whose engines would not load in "
                f"{flavour.name} {flavour.version}. Install the same version of both."
            )
        return built

    @property
    def fingerprint(self) -> Fingerprint:
        if self.flavour:
            return Fingerprint.here(self.gpu, self.flavour.name, self.flavour.version)
        return Fingerprint.here(self.gpu, FULL, str(self.trtexec))

    def fitted(self, signature: Signature) -> Signature:
        """With the profiles that this toolchain can build."""
        one_only = self.trtexec and self.trtexec.is_8
        return tensorrt8.in_one_profile(signature) if one_only else signature

    def build(
        self, graph: BuildGraph, engine: Path, signature: Signature, settings: BuildConfig
    ) -> None:
        """Its other files go beside `engine`."""
        tool, parsed = self.trtexec or self.flavour, engine.with_suffix(".onnx")
        assert tool is not None
        if tool.is_8:
            settings = tensorrt8.known_settings(settings, tool.numbers)
            network = tensorrt8.weakly_typed(graph, parsed, tool.numbers)
        else:
            network = strongly_typed(graph, parsed)
        if isinstance(tool, Trtexec):
            tool.build(network, engine, signature, settings, self.timing_cache())
            return
        with Context.of_gpu(settings.device) if self.gpu else nullcontext():
            plan = build_plan(network, signature, settings, tool, self.gpu, self.timing_cache())
        engine.write_bytes(plan)

    def timing_cache(self) -> Path:
        """Outside any workspace: every model gains from it, and it is of no use on another host."""
        folder = platformdirs.user_cache_path("pareflow") / "tensorrt"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self.fingerprint.folder}.timings"
