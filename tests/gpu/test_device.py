"""The device layer, with a small CUDA kernel doing the work. It needs PyCUDA and nvcc."""

import threading

import numpy as np
import pytest

from pareflow.errors import PareflowError
from pareflow.gpu.device import Buffer, Device, index_of
from pareflow.gpu.driver import find_gpu, list_gpus
from pareflow.gpu.job import Job

if find_gpu(0) is None:
    pytest.skip("needs a CUDA GPU", allow_module_level=True)
cuda = pytest.importorskip("pycuda.driver")

KERNEL = """
__global__ void combine(const float *a, const float *b, float *sum, float *product, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) { sum[i] = a[i] + b[i]; product[i] = a[i] * b[i]; }
}
"""
SHAPE = (8, 1000)


class Combiner:
    def __init__(self, waits=False):
        from pycuda.compiler import SourceModule

        self.device, self.calls, self.waits = Device(0), 0, waits
        with self.device:
            self.kernel = SourceModule(KERNEL).get_function("combine").prepare("PPPPi")
            self.buffers = [Buffer(SHAPE, np.float32) for _ in range(4)]
            self.job = Job(self.device, self.buffers[:2], self.buffers[2:], self.enqueue)

    def enqueue(self, handle):
        assert handle == self.device.stream.handle != 0
        self.calls, count = self.calls + 1, self.buffers[0].host.size
        addresses = [buffer.address for buffer in self.buffers]
        grid, block = (count // 256 + 1, 1), (256, 1, 1)
        self.kernel.prepared_async_call(grid, block, self.device.stream, *addresses, count)
        if self.waits:
            self.device.stream.synchronize()

    def __call__(self, seed, shape=SHAPE):
        a, b = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
        with self.device:
            return self.job.run([a, b]), [a + b, a * b]

    def close(self):
        with self.device:
            self.job.close()
            del self.kernel
        self.device.close()


@pytest.mark.parametrize("waits", [False, True])
def test_results_are_right_and_outlive_later_runs_with_a_graph_or_without(waits):
    combiner = Combiner(waits)
    results = [combiner(seed) for seed in range(6)]
    assert (combiner.job.replays, combiner.calls) == ((False, 7) if waits else (True, 2))
    combiner.close()
    for actual, expected in results:
        np.testing.assert_array_equal(actual, expected)


def test_a_smaller_batch_uses_the_same_buffers_and_a_new_graph():
    combiner = Combiner()
    pinned = combiner.buffers[0].host.ctypes.data
    for rows in (8, 3, 8):
        with combiner.device:
            combiner.job.forget()
            for buffer in combiner.buffers:
                buffer.resize((rows, 1000))
        for seed in range(3):
            np.testing.assert_array_equal(*combiner(10 * rows + seed, (rows, 1000)))
    assert combiner.buffers[0].host.ctypes.data == pinned
    with pytest.raises(PareflowError, match="does not fit"):
        combiner.buffers[0].resize((9, 1000))
    combiner.close()


def test_it_works_from_another_thread_and_leaves_no_context_current():
    combiner, results = Combiner(), []
    thread = threading.Thread(target=lambda: results.extend(combiner(seed) for seed in range(3)))
    thread.start()
    thread.join()
    np.testing.assert_array_equal(*results[2])
    combiner.close()
    assert cuda.Context.get_current() is None


def test_memory_is_given_back_and_running_out_is_a_message():
    with Device(0):
        before = cuda.mem_get_info()[0]
        for _ in range(4):
            Buffer([2**26], np.uint8).free()
        assert before - cuda.mem_get_info()[0] < 2**26
    with pytest.raises(PareflowError, match="CUDA failed"), Device(0):
        cuda.mem_alloc(2**50)


def test_a_device_is_an_index_or_pycudas_own():
    Device(0).close()
    assert index_of(cuda.Device(0)) == 0
    assert list_gpus()[0].name == cuda.Device(0).name()
    assert list_gpus()[0].capability == "{}.{}".format(*cuda.Device(0).compute_capability())
    with pytest.raises(PareflowError, match="There is no GPU 99"):
        Device(99)
