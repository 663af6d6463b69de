"""Work that a GPU does again and again on the same buffers, replayed as a CUDA graph."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareflow.errors import PareflowError
from pareflow.gpu.device import Buffer, Device, pycuda
from pareflow.gpu.driver import checked, driver

logger = logging.getLogger(__name__)


class Job:
    """`enqueue` puts the work on the stream whose handle it is given, without waiting.

    The first launch calls it directly, so that it can set itself up. The second captures it, and
    later ones replay the capture. Call every method while the device is current.
    """

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        enqueue: Callable[[int], object],
    ) -> None:
        self.inputs, self.outputs, self._enqueue = inputs, outputs, enqueue
        self._stream, self._cuda, self._api = device.stream, pycuda(), driver()
        self._handle = self._api.CUstream(self._stream.handle)  # PyCUDA has no graphs
        self._graph: Any = None
        self._warm, self._capturable = False, True

    @property
    def replays(self) -> bool:
        return self._graph is not None

    def run(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """There and back. The results are copies, which no later run overwrites."""
        self.upload(arrays)
        self._launch()
        for buffer in self.outputs:
            self._cuda.memcpy_dtoh_async(buffer.host, buffer.address, self._stream)
        self._stream.synchronize()
        return [buffer.host.copy() for buffer in self.outputs]

    def upload(self, arrays: Sequence[NDArray[Any]]) -> None:
        for buffer, array in zip(self.inputs, arrays, strict=True):
            np.copyto(buffer.host, array)
            self._cuda.memcpy_htod_async(buffer.address, buffer.host, self._stream)

    def compute(self) -> None:
        """On what was last uploaded. Returns when the work is done."""
        self._launch()
        self._stream.synchronize()

    def forget(self) -> None:
        """Call before the work changes in any way: a graph holds its sizes and addresses."""
        self._stream.synchronize()
        if self._graph is not None:
            checked(self._api.cuGraphExecDestroy(self._graph), "release a graph")
        self._graph, self._warm = None, False

    def close(self) -> None:
        self.forget()
        for buffer in (*self.inputs, *self.outputs):
            buffer.free()
        del self._enqueue, self._stream

    def _launch(self) -> None:
        if self._graph is None and self._warm and self._capturable:
            self._graph = self._capture()
            self._capturable = self._graph is not None
        if self._graph is None:
            self._enqueue(self._stream.handle)
            self._warm = True
        else:
            checked(self._api.cuGraphLaunch(self._graph, self._handle), "launch a graph")

    def _capture(self) -> Any:
        """None for work that waits for the GPU on its way, as loops and conditions do."""
        api, refused = self._api, False
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(api.cuStreamBeginCapture(self._handle, mode), "begin a capture")
        try:
            self._enqueue(self._stream.handle)
        except (PareflowError, self._cuda.Error):
            refused = True
        finally:  # or the stream would go on capturing, and run nothing
            status, graph = api.cuStreamEndCapture(self._handle)
        try:
            if status or refused:
                logger.info("this work cannot be a CUDA graph, and runs without one")
                return None
            return checked(api.cuGraphInstantiate(graph, 0), "prepare a graph")
        finally:
            if not status:
                api.cuGraphDestroy(graph)
