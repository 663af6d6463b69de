"""What this host would build with, or why it cannot."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.builder import build_plan
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.cuda.device import Context
from pareflow.backends.tensorrt.cuda.driver import Gpu, cuda_version, find_gpu, require_gpu
from pareflow.backends.tensorrt.flavour import (
    RTX,
    Flavour,
    choose_flavour,
    installed_flavours,
)
from pareflow.backends.tensorrt.record import Fingerprint
from pareflow.backends.tensorrt.signature import Signature
from pareflow.backends.tensorrt.spec import BuildSpec, strongly_typed
from pareflow.backends.tensorrt.tensorrt8 import weakly_typed
from pareflow.backends.tensorrt.trtexec import Trtexec
from pareflow.errors import PareflowError


@dataclass(frozen=True)
class Toolchain:
    config: BuildConfig
    gpu: Gpu | None
    tool: Flavour | Trtexec

    @classmethod
    def find(cls, config: BuildConfig) -> Self:
        """Without a GPU, RTX can still show that a graph builds."""
        if config.trtexec:
            return cls(config, tool=Trtexec.at(config.trtexec), gpu=require_gpu(config.device))
        if find_gpu(config.device) is None and RTX in installed_flavours():
            return cls(config, None, choose_flavour(RTX))
        return cls.that_runs(config)

    @classmethod
    def that_runs(cls, config: BuildConfig) -> Self:
        """One whose engines `InferenceTRT` can load here."""
        gpu, flavour = require_gpu(config.device), choose_flavour()
        flavour.require_support(gpu, cuda_version())
        tool = Trtexec.at(config.trtexec) if config.trtexec else flavour
        if (tool.name, tool.version) != (flavour.name, flavour.version):
            raise PareflowError(
                f"{config.trtexec} is TensorRT {tool.version}, whose engines would not load in "
                f"{flavour.name} {flavour.version}. Install the same version of both."
            )
        return cls(config, gpu, tool)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.here(self.gpu, self.tool.name, self.tool.version)

    def specify(self, graph: BuildGraph, signature: Signature, file: Path) -> BuildSpec:
        """As this version takes it. `file` is for the graph, if that has to be rewritten."""
        spec = BuildSpec(file, signature, self.config)
        if self.tool.name == RTX or self.tool.numbers >= (10,):
            return strongly_typed(graph, spec)
        return weakly_typed(graph, spec, self.tool.numbers, isinstance(self.tool, Trtexec))

    def build(self, spec: BuildSpec, engine: Path) -> None:
        if isinstance(self.tool, Trtexec):
            self.tool.build(spec, engine, self.timing_cache())
        else:
            with Context.of_gpu(self.config.device) if self.gpu else nullcontext():
                engine.write_bytes(build_plan(spec, self.tool, self.gpu, self.timing_cache()))

    def timing_cache(self) -> Path:
        """Outside any workspace: every model gains from it, and it is of no use on another host."""
        folder = platformdirs.user_cache_path("pareflow") / "tensorrt"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self.fingerprint.folder}.timings"
