"""The device layer. The work is copying, which needs no compiler."""

import threading

import numpy as np
import pytest
import torch

from pareflow.backends.tensorrt.cuda.device import Context, index_of
from pareflow.backends.tensorrt.cuda.driver import checked, driver, find_gpu, list_gpus
from pareflow.backends.tensorrt.cuda.job import Job
from pareflow.backends.tensorrt.cuda.memory import Buffer, GpuArray
from pareflow.errors import PareflowError

pytestmark = pytest.mark.skipif(find_gpu(0) is None, reason="needs a CUDA GPU")

SHAPE = (8, 1000)


class Swapper:
    def __init__(self, waits=False):
        self.context, self.calls, self.waits = Context.of_gpu(0), 0, waits
        with self.context:
            self.buffers = [Buffer(SHAPE, np.float32) for _ in range(4)]
            self.job = Job(self.buffers[:2], self.buffers[2:], self.enqueue)

    def enqueue(self, stream):
        self.calls += 1
        for source, target in zip(self.buffers[:2], self.buffers[:1:-1], strict=True):
            driver().cuMemcpyDtoDAsync(target.address, source.address, source.host.nbytes, stream)
        if self.waits:
            checked(driver().cuStreamSynchronize(stream), "wait")

    def run(self, *arrays):
        with self.context:
            return self.job.run(arrays)

    def __call__(self, seed, shape=SHAPE):
        a, b = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
        return self.run(a, b), [b, a]

    def close(self):
        with self.context:
            self.job.close()


@pytest.fixture
def swapper():
    yield (made := Swapper())
    made.close()


@pytest.mark.parametrize("waits", [False, True])
def test_results_are_right_and_outlive_later_runs_with_a_graph_or_without(waits):
    swapper = Swapper(waits)
    results = [swapper(seed) for seed in range(6)]
    assert (swapper.job.replays, swapper.calls) == ((False, 7) if waits else (True, 2))
    swapper.close()
    for actual, expected in results:
        np.testing.assert_array_equal(actual, expected)


def test_a_smaller_batch_uses_the_same_buffers_and_a_new_graph(swapper):
    pinned = swapper.buffers[0].host.ctypes.data
    for rows in (8, 3, 8):
        with swapper.context:
            swapper.job.forget()
            for buffer in swapper.buffers:
                buffer.resize((rows, 1000))
        for seed in range(3):
            np.testing.assert_array_equal(*swapper(10 * rows + seed, (rows, 1000)))
    assert swapper.buffers[0].host.ctypes.data == pinned
    with pytest.raises(PareflowError, match="does not fit"):
        swapper.buffers[0].resize((9, 1000))


def test_it_works_from_another_thread_and_leaves_no_context_current(swapper):
    results = []

    def work():
        results.extend(swapper(seed) for seed in range(3))
        results.append(int(checked(driver().cuCtxGetCurrent(), "tell")))

    (thread := threading.Thread(target=work)).start()
    thread.join()
    np.testing.assert_array_equal(*results[2])
    assert results[3] == 0


def test_an_array_on_the_gpu_is_waited_for_and_never_passes_through_the_host(swapper):
    for buffer in swapper.buffers[:2]:
        buffer.host[:] = -1
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(SHAPE, device="cuda")
        torch.cuda._sleep(200_000_000)
        late += torch.arange(8, device="cuda")[:, None]
    rows = np.array([1, 2, 1, 2, 7, 7, 0, 3])
    picked, whole = swapper.run(GpuArray.of(late), GpuArray.of(late)[rows])
    assert (whole[:, -1].tolist(), picked[:, -1].tolist()) == (list(range(8)), rows.tolist())
    assert all((buffer.host == -1).all() for buffer in swapper.buffers[:2])


def test_memory_is_given_back_and_running_out_is_a_message():
    with Context.of_gpu(0):
        address = (buffer := Buffer([2**20], np.uint8)).address
        assert checked(driver().cuMemGetAddressRange(address), "find it") == 2**20
        buffer.free()
        assert driver().cuMemGetAddressRange(address)[0]
        with pytest.raises(PareflowError, match=r"could not allocate .*OUT_OF_MEMORY"):
            Buffer([2**50], np.uint8)


def test_a_device_is_an_index_or_pycudas_own():
    with pytest.raises(PareflowError, match="There is no GPU 99"):
        Context.of_gpu(99)
    (cuda := pytest.importorskip("pycuda.driver")).init()
    assert index_of(cuda.Device(0)) == 0
    assert list_gpus()[0].name == cuda.Device(0).name()
    assert list_gpus()[0].capability == "{}.{}".format(*cuda.Device(0).compute_capability())
