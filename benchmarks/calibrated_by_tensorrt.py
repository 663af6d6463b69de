"""The peer: int8 from TensorRT's own entropy calibration, which TensorRT 11 no longer has."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from zoo import BATCHES, Model

from pareflow.backends.tensorrt.builder import kept_timings
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.flavour import FULL, open_flavour
from pareflow.backends.tensorrt.inputs import signature_of
from pareflow.backends.tensorrt.record import EngineRecord
from pareflow.backends.tensorrt.tensorrt8 import WeaklyTypedSpec
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.formats import sha256_of
from pareflow.graph.files import read_onnx
from pareflow.images.crops import Crops

_BATCH, _BATCHES = 100, 5  # NVIDIA advises about 500 photographs


def build(model: Model, engine: Path, given: Crops | Path) -> None:
    """As NVIDIA's samples do, with float16 allowed too. `given` is photographs or a cache."""
    flavour, onnx = open_flavour(FULL), model.onnx()
    api, signature = flavour.api, signature_of(read_onnx(onnx).graph, BATCHES, {})
    spec = WeaklyTypedSpec(onnx, signature, BuildConfig(), ("int8", "fp16"))
    builder = api.Builder(flavour.logger)
    definition = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    parser = api.OnnxParser(definition, flavour.logger)
    flavour.require(parser.parse_from_file(str(onnx)), "read the model")
    config, images = builder.create_builder_config(), definition.get_input(0)
    spec.configure(config, definition, api)

    def profile(low: int, high: int) -> Any:
        made = builder.create_optimization_profile()
        made.set_shape(images.name, *((n, *tuple(images.shape)[1:]) for n in (low, high, high)))
        return made

    for low, high in signature.profiles:
        config.add_optimization_profile(profile(low, high))
    config.set_calibration_profile(profile(_BATCH, _BATCH))
    config.int8_calibrator = _calibrator(api, given)
    if model.level is not None:
        config.builder_optimization_level = model.level
    with kept_timings(config, flavour, Toolchain.that_runs(BuildConfig()).timing_cache()):
        plan = flavour.require(builder.build_serialized_network(definition, config), "build")
    engine.write_bytes(plan)


def record_like(ours: Path, engine: Path) -> None:
    """So that both run in `InferenceTRT`."""
    size, digest = engine.stat().st_size, sha256_of(engine)
    replace(EngineRecord.load(ours), size_bytes=size, sha256=digest).save(engine)


def _calibrator(api: Any, given: Crops | Path) -> Any:
    batches = iter(()) if isinstance(given, Path) else islice(given.batches(_BATCH), _BATCHES)

    class Calibrator(api.IInt8EntropyCalibrator2):  # type: ignore[misc]
        def get_batch_size(self) -> int:
            return 1  # the profile has it

        def get_batch(self, names: list[str]) -> list[int] | None:
            for batch in batches:
                self.batch = torch.from_numpy(batch).cuda()
                return [self.batch.data_ptr()]
            return None

        def read_calibration_cache(self) -> bytes | None:
            return given.read_bytes() if isinstance(given, Path) else None

        def write_calibration_cache(self, cache: bytes) -> None:
            pass

    return Calibrator()
