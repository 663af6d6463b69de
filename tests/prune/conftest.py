import photographs
import pytest
import torch

from pareflow.images.preprocessing import Preprocessing

SMALL = Preprocessing(18, (16, 16))


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    return photographs.textures(tmp_path_factory.mktemp("calibration"), 64, SMALL)


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    crops = photographs.textures(tmp_path_factory.mktemp("unseen"), 64, SMALL, seed=1)
    return torch.from_numpy(next(crops.batches(64)))
