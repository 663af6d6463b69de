import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import photographs
import pytest

from pareflow.errors import PareflowError
from pareflow.images.classes import ClassIndex
from pareflow.images.config import Archive
from pareflow.images.crops import Crops
from pareflow.images.imagenette import IMAGENETTE, fetch_imagenette
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import Pool, write_sets
from pareflow.images.sources import cropped_again, find_source


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that is served on loopback, and its address."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield tmp_path / "site", f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish(served, members):
    site, address = served
    with tarfile.open(site / "small.tgz", "w:gz") as archive:
        for seed, name in enumerate(members):
            archive.add(photographs.write(site / "member.png", seed=seed), name)
    checksum = hashlib.sha256((site / "small.tgz").read_bytes()).hexdigest()
    return Archive(url=f"{address}/small.tgz", checksum=f"sha256:{checksum}")


MEMBERS = ["nette/train/n01440764/a.JPEG", "nette/val/n03888257/b.JPEG"]


def test_train_calibrates_and_val_evaluates_after_one_download(served):
    archive = publish(served, MEMBERS)
    (first,) = find_source("imagenette", "calibration", str, archive)
    (served[0] / "small.tgz").unlink()
    (second,) = find_source("imagenette", "evaluation", str, archive)
    assert (first.name, second.name) == ("n01440764/a.JPEG", "n03888257/b.JPEG")


def test_a_set_is_cropped_again_from_the_archive_that_it_came_from(served, tmp_path):
    archive, folder = publish(served, MEMBERS), tmp_path / "sets"
    pools = [
        Pool("imagenette", find_source("imagenette", role, str, archive), 1, "identical", archive)
        for role in ("calibration", "evaluation")
    ]
    write_sets(
        folder, *pools, Preprocessing(18, (16, 16)), ClassIndex(["n01440764", "n03888257"], 2)
    )
    with cropped_again(
        Crops.load(folder / "evaluation"), Preprocessing(9, (8, 8)), folder
    ) as crops:
        assert crops.pixels(0).shape == (8, 8, 3)


def test_a_wrong_checksum_leaves_nothing_behind(served, tmp_path):
    with pytest.raises(PareflowError, match="does not have the checksum md5:"):
        fetch_imagenette(IMAGENETTE.updated(url=publish(served, MEMBERS).url))
    assert not list((tmp_path / "cache/pareflow").iterdir())


def test_a_failed_download_names_the_address(served):
    with pytest.raises(PareflowError, match=r"Could not download .*gone\.tgz: 404"):
        fetch_imagenette(IMAGENETTE.updated(url=f"{served[1]}/gone.tgz"))


def test_an_archive_cannot_write_outside_its_folder(served, tmp_path):
    with pytest.raises(PareflowError, match="Could not unpack"):
        fetch_imagenette(publish(served, [*MEMBERS, "../../escaped.png"]))
    assert not list(tmp_path.rglob("escaped.png"))
