"""Every TensorRT call that running an engine makes. Use these while its context is current."""

from typing import Any

from pareflow.backends.tensorrt.cuda.device import synchronize
from pareflow.backends.tensorrt.cuda.job import Job
from pareflow.backends.tensorrt.cuda.memory import Buffer
from pareflow.backends.tensorrt.flavour import RTX, Flavour
from pareflow.backends.tensorrt.signature import Signature
from pareflow.errors import PareflowError


class Execution:
    """A loaded engine, with a context, buffers and a graph for each profile.

    A captured graph holds its context's state, so profiles share none.
    """

    def __init__(self, plan: bytes, signature: Signature, flavour: Flavour) -> None:
        self._signature = signature
        self._flavour, self._api, self._require = flavour, flavour.api, flavour.require
        self._contexts: list[Any] = []
        self._jobs: list[Job] = []
        self._batches: list[int | None] = []
        self._engine = self._options = None
        with flavour.raising("start"):
            self._runtime = self._api.Runtime(flavour.logger)
        try:
            self._engine = self._require(self._runtime.deserialize_cuda_engine(plan), "load it")
            for index in range(len(signature.profiles)):
                self._add_profile(index)
        except BaseException:
            self.close()
            raise

    def job(self, profile: int, batch: int) -> Job:
        job = self._jobs[profile]
        if self._batches[profile] != batch:
            job.forget()
            self._batches[profile] = None  # until every shape is set
            shapes = self._set_batch(self._contexts[profile], batch)
            for buffer, shape in zip((*job.inputs, *job.outputs), shapes.values(), strict=True):
                buffer.resize(shape)
            self._batches[profile] = batch
        return job

    def close(self) -> None:
        while self._jobs:
            self._jobs.pop().close()
        # TensorRT frees each with its last reference, and each must go before the next.
        self._contexts.clear()
        self._options = self._engine = self._runtime = None

    def _add_profile(self, index: int) -> None:
        engine: Any = self._engine
        require, batch = self._require, self._signature.profiles[index].high
        self._contexts.append(context := require(self._new_context(), "make a context"))
        if index:
            with self._flavour.raising("choose a profile"):
                chosen = context.set_optimization_profile_async(index, 0)
            require(chosen, "choose a profile")
            synchronize()
        buffers = []
        for name, shape in self._set_batch(context, batch).items():
            if engine.get_tensor_location(name) != self._api.TensorLocation.DEVICE:
                raise PareflowError(f"'{name}' is a shape, which TensorRT keeps off the GPU.")
            buffers.append(Buffer(shape, self._api.nptype(engine.get_tensor_dtype(name))))
            require(context.set_tensor_address(name, int(buffers[-1].address)), f"bind '{name}'")

        def enqueue(handle: int) -> None:
            require(context.execute_async_v3(handle), "run the engine")

        count = len(self._signature.inputs)
        self._jobs.append(Job(buffers[:count], buffers[count:], enqueue))
        self._batches.append(batch)

    def _new_context(self) -> Any:
        engine: Any = self._engine
        if self._flavour.name != RTX:
            return engine.create_execution_context()
        if self._options is None:
            options = self._require(engine.create_runtime_config(), "make its options")
            # Otherwise a graph would capture the slow kernels that stand in while RTX compiles.
            strategy = self._api.DynamicShapesKernelSpecializationStrategy.EAGER
            options.dynamic_shapes_kernel_specialization_strategy = strategy
            self._options = options
        return engine.create_execution_context(self._options)

    def _set_batch(self, context: Any, batch: int) -> dict[str, tuple[int, ...]]:
        """Returns the shape of every input, and then of every output."""
        shapes = {each.name: each.shape_at(batch) for each in self._signature.inputs}
        for name in self._signature.dynamic:
            self._require(context.set_input_shape(name, shapes[name]), f"size '{name}'")
        for name in self._signature.outputs:
            with self._flavour.raising(f"size '{name}'"):
                shapes[name] = tuple(context.get_tensor_shape(name))
            if -1 in shapes[name]:
                raise PareflowError(
                    f"The size of '{name}' depends on the data, and buffers are allocated once. "
                    "End the model before that, or pad its output."
                )
        return shapes
