import pytest
import torch

import pareflow  # noqa: F401 - before any test imports ONNX Runtime, to turn its telemetry off


@pytest.fixture(autouse=True)
def _own_host_lock(tmp_path_factory, monkeypatch):
    """Tests time nothing that matters, so they need not queue for the host's real lock."""
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))


@pytest.fixture(autouse=True)
def _torch_as_it_was():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)
