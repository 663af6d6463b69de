"""Work that a GPU does again and again on the same buffers, replayed as a CUDA graph."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from pareflow.backends.tensorrt.cuda.driver import checked, driver
from pareflow.backends.tensorrt.cuda.memory import Buffer, GpuArray
from pareflow.errors import PareflowError

logger = logging.getLogger(__name__)

Operands = Sequence[NDArray[Any] | GpuArray]


class Job:
    """`enqueue` puts the work on the stream whose handle it is given, without waiting.

    The first launch calls it directly, so that it can set itself up. The second captures it, and
    later ones replay the capture. Make it and use it while its context is current.
    """

    def __init__(
        self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], enqueue: Callable[[int], object]
    ) -> None:
        self.inputs, self.outputs, self._enqueue = inputs, outputs, enqueue
        api = self._api = driver()
        # So that others' work on the default stream neither waits for ours nor spoils a capture.
        apart = api.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = checked(api.cuStreamCreate(apart), "make a stream")
        self._graph: Any = None
        self._warm, self._capturable = False, True

    @property
    def replays(self) -> bool:
        return self._graph is not None

    def run(self, arrays: Operands) -> list[NDArray[Any]]:
        """There and back. The results are copies, which no later run overwrites."""
        for buffer, array in zip(self.inputs, arrays, strict=True):
            buffer.upload(array, self._stream)
        self._launch()
        for buffer in self.outputs:
            buffer.download(self._stream)
        self._wait()
        return [buffer.host.copy() for buffer in self.outputs]

    def compute(self) -> None:
        """On the inputs of the last run. Returns when the work is done."""
        self._launch()
        self._wait()

    def forget(self) -> None:
        """Call before the work changes in any way: a graph holds its sizes and addresses."""
        self._api.cuStreamSynchronize(self._stream)  # unchecked, so that a failed job still closes
        if self._graph is not None:
            self._api.cuGraphExecDestroy(self._graph)
        self._graph, self._warm = None, False

    def close(self) -> None:
        self.forget()
        for buffer in (*self.inputs, *self.outputs):
            buffer.free()
        self._api.cuStreamDestroy(self._stream)
        del self._enqueue, self._stream

    def _wait(self) -> None:
        checked(self._api.cuStreamSynchronize(self._stream), "finish its work")

    def _launch(self) -> None:
        if self._graph is None and self._warm and self._capturable:
            self._graph = self._capture()
            self._capturable = self._graph is not None
        if self._graph is None:
            self._enqueue(int(self._stream))
            self._warm = True
        else:
            checked(self._api.cuGraphLaunch(self._graph, self._stream), "launch a graph")

    def _capture(self) -> Any:
        """None for work that waits for the GPU on its way, as loops and conditions do."""
        api, refused = self._api, False
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(api.cuStreamBeginCapture(self._stream, mode), "begin a capture")
        try:
            self._enqueue(int(self._stream))
        except PareflowError:
            refused = True
        finally:  # or the stream would go on capturing, and run nothing
            status, graph = api.cuStreamEndCapture(self._stream)
        try:
            if status or refused:
                logger.info("this work cannot be a CUDA graph, and runs without one")
                return None
            return checked(api.cuGraphInstantiate(graph, 0), "prepare a graph")
        finally:
            if not status:
                api.cuGraphDestroy(graph)
