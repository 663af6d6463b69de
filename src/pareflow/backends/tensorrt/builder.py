"""Building through TensorRT's Python API."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pareflow.backends.tensorrt.cuda.driver import Gpu
from pareflow.backends.tensorrt.flavour import RTX, Flavour
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.errors import PareflowError
from pareflow.interrupts import deferring
from pareflow.progress import INTERVAL

logger = logging.getLogger(__name__)


def build_plan(spec: BuildSpec, flavour: Flavour, gpu: Gpu | None, timing_cache: Path) -> bytes:
    """Call it while the GPU's context is current. Only RTX builds without one."""
    api, require, signature = flavour.api, flavour.require, spec.signature
    with flavour.raising("start"):
        builder = api.Builder(flavour.logger)
    kind = getattr(api.NetworkDefinitionCreationFlag, spec.NETWORK_FLAG)
    network = require(builder.create_network(1 << int(kind)), "make a network")
    parser = api.OnnxParser(network, flavour.logger)  # holds the weights until the build ends
    if not parser.parse_from_file(str(spec.file)):
        raise PareflowError(_parse_errors(parser, flavour, spec))

    config = require(builder.create_builder_config(), "make a configuration")
    spec.configure(config, network, api)
    if flavour.name == RTX and gpu:  # its default leaves out Turing, and compiles for all others
        config.num_compute_capabilities = 1
        require(config.set_compute_capability(flavour.architecture(gpu), 0), "aim at this GPU")
    for low, high in signature.profiles if signature.dynamic else []:
        profile = require(builder.create_optimization_profile(), "make a profile")
        for each in (each for each in signature.inputs if each.name in signature.dynamic):
            with flavour.raising(f"size '{each.name}'"):
                profile.set_shape(each.name, *map(each.shape_at, (low, high, high)))
        require(config.add_optimization_profile(profile) >= 0, f"take batches of {low} to {high}")

    # RTX times no kernel, so it has nothing to keep.
    with nullcontext() if flavour.name == RTX else kept_timings(config, flavour, timing_cache):
        # TensorRT would swallow a KeyboardInterrupt that was raised in one of its callbacks.
        with deferring(signal.SIGINT) as interrupted:
            if hasattr(api, "IProgressMonitor"):
                config.progress_monitor = _monitor(api, interrupted)
            else:
                logger.info("building with TensorRT %s, which may take minutes", flavour.version)
            plan = builder.build_serialized_network(network, config)
        return bytes(require(plan, "build the engine"))


@contextmanager
def kept_timings(config: Any, flavour: Flavour, file: Path) -> Iterator[None]:
    """Starts from the kernels' times of earlier builds on this host, and adds this one's."""
    cache = config.create_timing_cache(file.read_bytes() if file.exists() else b"")
    if cache is None or not config.set_timing_cache(cache, False):
        logger.info("%s is of no use here, and will be replaced", file)
        cache = flavour.require(config.create_timing_cache(b""), "make a timing cache")
        flavour.require(config.set_timing_cache(cache, False), "use a timing cache")
    flavour.complaints()  # 8.6 logs errors even of a cache that it goes on to use
    yield
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_bytes(flavour.require(cache.serialize(), "save its timing cache"))
    draft.replace(file)


def _parse_errors(parser: Any, flavour: Flavour, spec: BuildSpec) -> str:
    lines, logged = [], flavour.complaints()
    for error in map(parser.get_error, range(parser.num_errors)):
        name, operator = spec.failed_node(error)
        if operator and not parser.supports_operator(operator):
            reason = "TensorRT does not have this operator"
        else:  # most are C++ assertions that end in their explanation
            reason = error.desc().rpartition("&&")[2].strip(' "\n.')
        lines.append(f"node {name} ({operator}): {reason}" if operator else reason)
    lines = list(dict.fromkeys(lines)) or [logged]
    more = [f"and {len(lines) - 5} more"] if lines[5:] else []
    return "\n  ".join(["TensorRT cannot read the model:", *lines[:5], *more])


def _monitor(api: Any, interrupted: threading.Event) -> Any:
    steps: dict[str, int] = {}
    reported = time.monotonic()

    class Monitor(api.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, count: int) -> None:
            steps[phase] = count

        def step_complete(self, phase: str, step: int) -> bool:
            nonlocal reported
            if time.monotonic() - reported > INTERVAL:
                logger.info("%s: %d of %d", phase.lower(), step + 1, steps.get(phase, 1))
                reported = time.monotonic()
            return not interrupted.is_set()

        def phase_finish(self, phase: str) -> None:
            pass

    return Monitor()
