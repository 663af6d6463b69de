"""The program that runs in Paddle's environment. It imports nothing of pareflow.

Each line of its input names a method of `Worker` and its arguments, in JSON, and gets one line
back. Models and arrays are files.
"""

import json
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


class Worker:
    def __init__(self, quantizes: bool) -> None:
        if quantizes:
            import paddleslim  # noqa: F401 - it crashes if it is imported after paddle
        import paddle

        self._paddle: Any = paddle
        self._predictors: list[Any] = []

    def ready(self) -> None:
        """Answers once Paddle is imported."""

    def convert(self, onnx: str, folder: str) -> None:
        """Writes `inference_model/model.pdmodel` and its parameters in `folder`."""
        from x2paddle.convert import onnx2paddle

        self._paddle.disable_static()
        onnx2paddle(onnx, folder, disable_feedback=True, enable_onnx_checker=False)
        _drop_stack_traces(Path(folder, "inference_model/model.pdmodel"))

    def describe(self, program: str, parameters: str) -> dict[str, Any]:
        with self._loaded(program, parameters) as (block, feeds):
            return {
                "inputs": {name: list(block.var(name).shape) for name in feeds},
                "operators": Counter(operator.type for operator in block.ops),
            }

    def quantize(
        self, program: str, parameters: str, images: str, folder: str, options: dict[str, Any]
    ) -> None:
        """Writes `model.pdmodel` and `model.pdiparams` in `folder`."""
        from paddleslim.quant import quant_post_static

        paddle = self._paddle
        with self._loaded(program, parameters) as (block, feeds):
            loader = paddle.io.DataLoader(
                np.load(images, mmap_mode="r"),
                feed_list=[block.var(feeds[0])],
                places=paddle.CPUPlace(),
                return_list=False,
                batch_size=options["batch_size"],
                use_buffer_reader=False,
            )
            quant_post_static(
                paddle.static.Executor(paddle.CPUPlace()),
                str(Path(program).parent),
                folder,
                data_loader=loader,
                model_filename=Path(program).name,
                params_filename=Path(parameters).name,
                **options,
            )
        _drop_stack_traces(Path(folder, "model.pdmodel"))

    def load(self, program: str, parameters: str, threads: int, int8: list[str] | None) -> int:
        """`int8` names the operators to run in int8, or is empty for all. Returns a handle."""
        config = self._paddle.inference.Config(program, parameters)
        config.disable_gpu()
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        config.enable_mkldnn()
        if int8 is not None:  # without this, a quantized model is only simulated
            config.enable_mkldnn_int8(set(int8))
        self._predictors.append(self._paddle.inference.create_predictor(config))
        return len(self._predictors) - 1

    def run(self, handle: int, images: str, outputs: str) -> None:
        predictor = self._predictors[handle]
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(np.load(images))
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        np.savez(outputs, *(each.copy_to_cpu() for each in handles))

    def time(self, handle: int) -> float:
        """The seconds that it takes to run again on the inputs that it has."""
        predictor = self._predictors[handle]
        started = time.perf_counter()
        predictor.run()
        return time.perf_counter() - started

    @contextmanager
    def _loaded(self, program: str, parameters: str) -> Iterator[tuple[Any, list[str]]]:
        static = self._paddle.static
        self._paddle.enable_static()
        with static.scope_guard(static.Scope()):
            loaded, feeds, _ = static.load_inference_model(
                str(Path(program).parent),
                static.Executor(self._paddle.CPUPlace()),
                model_filename=Path(program).name,
                params_filename=Path(parameters).name,
            )
            yield loaded.global_block(), feeds


def _drop_stack_traces(file: Path) -> None:
    """Paddle saves them with its operators, and they hold this machine's paths."""
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(file.read_bytes())
    for operator in (operator for block in program.blocks for operator in block.ops):
        for attribute in operator.attrs:
            if attribute.name == "op_callstack":
                del attribute.strings[:]
    file.write_bytes(program.SerializeToString())


def _refuse_network_and_pip(event: str, arguments: tuple[Any, ...]) -> None:
    """Parts of PaddleSlim and X2Paddle report usage, or install packages when one is missing."""
    installs = event in ("os.system", "subprocess.Popen") and "pip" in str(arguments[:2]).split()
    if installs or event in ("socket.connect", "socket.getaddrinfo"):
        raise PermissionError(f"pareflow does not let Paddle do this: {event}")


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Paddle prints from C++ too
    sys.addaudithook(_refuse_network_and_pip)
    worker = Worker(quantizes="--quantizes" in sys.argv)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(worker, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": str(error) or type(error).__name__}
        replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    main()
