"""One workspace is built for all workers, and each test gets a copy of it."""

import shutil

import pytest
from tiny_workspace import build_workspace
from workspaces import Workspace

from pareflow.locks import lock


@pytest.fixture(scope="session")
def original(tmp_path_factory, worker_id):
    shared = tmp_path_factory.getbasetemp()
    folder = (shared if worker_id == "master" else shared.parent) / "original"
    with lock(folder.with_suffix(".lock"), holder="another worker"):
        if not folder.exists():
            workspace = build_workspace(folder)
            workspace.build("snakemake")
            workspace.commit()
    return folder


@pytest.fixture
def workspace(original, tmp_path):
    shutil.copytree(original, tmp_path / "copy")
    return Workspace(tmp_path / "copy/my work")
