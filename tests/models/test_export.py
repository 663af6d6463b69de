from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from pareflow.errors import PareflowError
from pareflow.models.export import export_onnx
from pareflow.models.matching import require_match
from pareflow.models.metadata import read_card


@pytest.fixture(scope="module")
def model():
    return networks.prune(networks.load("squeeze_excite"), 0.5)


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    file = tmp_path_factory.mktemp("export") / "model.onnx"
    export_onnx(model, file)
    return file


def test_one_valid_file_that_carries_its_card(model, file):
    assert list(file.parent.iterdir()) == [file]
    onnx.checker.check_model(file, full_check=True)
    assert read_card(file) == model.card


@pytest.mark.parametrize("batch", [1, 2, 7])
def test_any_batch_size_matches_pytorch(model, file, batch):
    (scores,) = onnxruntime.InferenceSession(file).run(
        None, {"images": model.example(batch).numpy()}
    )
    np.testing.assert_allclose(scores, model.module(model.example(batch)).detach(), atol=1e-5)


def test_the_same_model_gives_the_same_bytes_with_no_local_path(model, file, tmp_path):
    export_onnx(model, tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == file.read_bytes()
    for path in (Path(__file__).parent, Path(torch.__file__).parent):
        assert str(path).encode() not in file.read_bytes()


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_the_check_notices_a_changed_weight(model, file, factor):
    damaged = onnx.load(file)
    weight = next(tensor for tensor in damaged.graph.initializer if tensor.name == "head.2.weight")
    values = onnx.numpy_helper.to_array(weight) * np.float32(factor)
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    with pytest.raises(PareflowError, match="differs from PyTorch"):
        require_match(
            damaged,
            lambda arrays: [model.module(torch.tensor(arrays[0])).detach().numpy()],
            [[model.example().numpy()]],
            subject="it",
            framework="PyTorch",
        )


def test_an_export_that_fails_the_check_is_not_written(tmp_path):
    with pytest.raises(PareflowError, match="differs from PyTorch"):
        export_onnx(networks.load("noisy"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
