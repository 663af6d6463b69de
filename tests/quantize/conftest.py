import photographs
import pytest

from pareflow.images.preprocessing import Preprocessing


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return photographs.textures(tmp_path_factory.mktemp("crops"), 48, Preprocessing(16, (16, 16)))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory, crops):
    folder = tmp_path_factory.mktemp("unseen")
    return next(photographs.textures(folder, 32, crops.preprocessing, seed=1).batches(32))
