"""Building, running and timing an engine through NVIDIA's `trtexec`."""

import json
import logging
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pareflow.arrays import Arrays
from pareflow.backends.tensorrt.flavour import FULL, OLDEST
from pareflow.backends.tensorrt.signature import Signature
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.errors import PareflowError, first_line, some_of

logger = logging.getLogger(__name__)


class Benchmark(NamedTuple):
    outputs: dict[str, NDArray[Any]]  # flat
    compute_ms: float  # medians
    with_transfers_ms: float


@dataclass(frozen=True)
class Trtexec:
    program: Path
    numbers: tuple[int, int, int]  # of its version

    name = FULL

    @classmethod
    def at(cls, named: str | Path) -> Self:
        path = Path(named).expanduser()
        if not (found := shutil.which(path) or shutil.which(path.absolute())):
            raise PareflowError(
                f"{path} is not a program. It is often /usr/src/tensorrt/bin/trtexec."
            )
        program = Path(found).absolute()
        return cls(program, version_in(_run(program, ["--help"], Path.cwd()), program))

    @property
    def version(self) -> str:
        return ".".join(map(str, self.numbers))

    def build(self, spec: BuildSpec, engine: Path, timings: Path) -> None:
        logger.info("building with trtexec %s, which may take minutes", self.version)
        _run(self.program, self.build_flags(spec, engine.absolute(), timings), engine.parent)
        if not engine.exists():
            raise PareflowError(f"{self.program} ended well, but saved no engine.")

    def benchmark(self, spec: BuildSpec, engine: Path, profile: int, inputs: Arrays) -> Benchmark:
        """At the profile's largest batch size. Its files go beside the engine."""
        for index, array in enumerate(inputs):
            spec.as_input(array).tofile(engine.with_name(f"{index}.bin"))
        _run(self.program, self.benchmark_flags(spec, engine, profile), engine.parent)
        return read_benchmark(engine.parent)

    def build_flags(self, spec: BuildSpec, engine: Path, timings: Path) -> list[str]:
        signature, config = spec.signature, spec.config
        flags = [f"--onnx={spec.file.absolute()}", f"--saveEngine={engine}"]
        flags += [f"--timingCacheFile={timings}", f"--device={config.device}"]
        flags += spec.trtexec_flags(self.numbers)
        if config.optimization_level is not None:
            flags.append(f"--builderOptimizationLevel={config.optimization_level}")
        if config.use_sparsity:
            flags.append("--sparsity=enable")
        if config.workspace_size:  # with no unit, which 10.0 would apply twice
            flags.append(f"--memPoolSize=workspace:{config.workspace_mib}")
        for index, (low, high) in enumerate(signature.profiles if signature.dynamic else []):
            flags += [f"--profile={index}"] if len(signature.profiles) > 1 else []
            sizes = {"min": low, "opt": high, "max": high}
            flags += [f"--{kind}Shapes={_shapes(signature, n)}" for kind, n in sizes.items()]
        return flags

    def benchmark_flags(self, spec: BuildSpec, engine: Path, profile: int) -> list[str]:
        signature, device = spec.signature, spec.config.device
        # Names without a folder, as it splits this list at every comma and colon.
        files = [f"{_quoted(each.name)}:{i}.bin" for i, each in enumerate(signature.inputs)]
        flags = [f"--loadEngine={engine.name}", f"--loadInputs={','.join(files)}"]
        flags += ["--exportOutput=outputs.json", "--exportTimes=times.json", f"--device={device}"]
        if signature.dynamic:
            shapes = _shapes(signature, signature.profiles[profile].high)
            flags += [f"--shapes={shapes}", *([f"--useProfile={profile}"] if profile else [])]
        # 11 turned these defaults round.
        old = self.numbers < (11,)
        return flags + (["--useCudaGraph", "--useSpinWait"] if old else ["--includeDataTransfers"])


def version_in(banner: str, program: Path) -> tuple[int, int, int]:
    """From `[TensorRT v101601]`, or before 10, with one digit for the minor, `[TensorRT v8601]`."""
    if not (match := re.search(r"\[TensorRT v(\d+)\]", banner)):
        raise PareflowError(f"{program} does not name a TensorRT version, as trtexec does.")
    major, rest = divmod(number := int(match[1]), 10_000 if number >= 100_000 else 1000)
    if (version := (major, *divmod(rest, 100))) < OLDEST:
        raise PareflowError(f"{program} is version {number}. It must be TensorRT's, 8.5 or later.")
    return version


def read_benchmark(folder: Path) -> Benchmark:
    try:
        times = json.loads((folder / "times.json").read_bytes())
        # C++ prints nan and inf, which JSON does not have.
        text = re.sub(r"(?<= )-?(nan|inf)(?=[, ])", "NaN", (folder / "outputs.json").read_text())
        return Benchmark(
            {each["name"]: np.array(each["values"], float) for each in json.loads(text)},
            *(float(np.median([run[key] for run in times])) for key in ("computeMs", "latencyMs")),
        )
    except (OSError, ValueError, KeyError) as error:
        raise PareflowError(f"trtexec's results cannot be read: {first_line(error)}.") from error


def _shapes(signature: Signature, batch: int) -> str:
    return ",".join(
        f"{_quoted(each.name)}:{'x'.join(map(str, each.shape_at(batch)))}"
        for each in signature.inputs
        if each.name in signature.dynamic
    )


def _quoted(name: str) -> str:
    if {*name} & {*"',*"}:
        raise PareflowError(f"trtexec cannot name the input {name!r}. Build without it.")
    return f"'{name}'"


def _run(program: Path, flags: Sequence[str], folder: Path) -> str:
    result = subprocess.run(
        [program, *flags],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        # The parser puts its reason on a line of its own, after a dump of the node.
        errors = re.findall(r"(?:^\[\d\] |\[E\] (?:\[TRT\] )?)(.*\S)", result.stdout, re.M)
        errors = [each for each in errors if not re.search(r"\d: (---|input:|ERROR:)", each)]
        said = errors or result.stdout.strip().splitlines()[-1:] or ["it gives no reason"]
        raise PareflowError(f"{program} failed with status {result.returncode}: {some_of(said, 5)}")
    return result.stdout
