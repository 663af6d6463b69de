"""What the probe takes a script to depend on, and the direction of the package's own imports."""

import re
import subprocess
import sys
from importlib import metadata

import pytest
from workspaces import CHECKOUT

from pareflow.backends import BACKENDS, FLOAT_BACKENDS
from pareflow.flow.imports import imports_of

SCRIPTS = CHECKOUT / "workflow/scripts"


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_users_package_is_followed_without_being_run(tmp_path):
    files = {
        "script.py": "import json",
        "zoo/__init__.py": "raise SystemExit",
        "zoo/nets/small.py": "def build():\n    from ..parts import blocks",
        "zoo/parts/__init__.py": "if TYPE_CHECKING:\n    import zoo.unused",
        "zoo/parts/blocks.py": "import cv2.dnn",
        "zoo/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = imports_of(tmp_path / "script.py", ["zoo.nets.small"])
    assert {str(file.relative_to(tmp_path)) for file in found.files.values()} == files.keys() - {
        "zoo/unused.py"
    }
    assert found.libraries == {"cv2": metadata.version("opencv-python-headless")}


@pytest.mark.parametrize(
    ("step", "libraries"),
    [
        ("data", {"cv2"}),
        ("export", {"torch", "onnxscript", "onnx_ir", "timm"}),
        ("quantize", {"onnxruntime", "scipy"}),
    ],
)
def test_the_libraries_that_shape_an_output_are_inputs(step, libraries):
    assert libraries <= imports_of(SCRIPTS / f"{step}.py").libraries.keys()


@pytest.mark.parametrize("backend", FLOAT_BACKENDS)
def test_a_backends_library_is_an_input_of_the_steps_that_use_it(backend):
    assert backend in imports_of(None, [f"pareflow.backends.{backend}.backend"]).libraries


@pytest.mark.parametrize("step", ["model", "prune", "export", "calibrate", "quantize"])
def test_what_only_some_hosts_have_is_no_input_of_a_portable_step(step):
    libraries = imports_of(SCRIPTS / f"{step}.py").libraries
    assert not {"cuda", "pycuda", "tensorrt", "tensorrt_rtx", "fastai", "keras"} & libraries.keys()
    assert "keras" in imports_of(SCRIPTS / f"{step}.py", ["keras"]).libraries


def test_pruning_does_not_depend_on_onnx_unless_it_is_timed():
    libraries = imports_of(SCRIPTS / "prune.py", unused=["pareflow.prune.speedup"]).libraries
    assert not {"onnx", "onnxruntime", "onnxscript"} & libraries.keys()


def test_imports_point_down_the_table_in_the_docs():
    table = (CHECKOUT / "docs/architecture.md").read_text().partition("## The package")[2]
    rows = re.findall(r"^\| (`.*?) \|", table.partition("\n## ")[0], re.MULTILINE)
    level = {
        name: n
        for n, row in enumerate(rows)
        for name in re.findall(r"`([\w/<>]+?)(?:/|\.py)`", row)
    }

    def home(module):
        top, _, rest = module.partition(".")
        return (
            "backends/<name>" if top == "backends" and rest.partition(".")[0] in BACKENDS else top
        )

    package = CHECKOUT / "src/pareflow"
    for file in set(package.rglob("*.py")) - set(package.glob("__*")):
        own = home(".".join(file.relative_to(package).with_suffix("").parts))
        for other in map(home, re.findall(r"from pareflow\.([\w.]+)", file.read_text())):
            assert other == own or level[other] > level[own], f"{file} imports {other}"


def test_steps_and_verbs_without_a_pytorch_model_do_not_import_torch():
    modules = "cli flow.schedule images.sets measure.files report.page report.terminal"
    modules += " backends.tensorrt.build builds.doctor quantize.quantizer models.imported"
    imports = "".join(f"import pareflow.{module}; " for module in modules.split())
    script = f"{imports}import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def test_private_apis_are_used_only_by_their_adapters():
    private = {
        r"from dvc\.(?!exceptions|api)": "dvc_internals.py",
        r"workflow\.[a-z_]{4,}\b": "snakemake_internals.py",
    }
    sources = {file: file.read_text() for file in (CHECKOUT / "src").rglob("*.py")}
    for pattern, adapter in private.items():
        assert [file.name for file, text in sources.items() if re.search(pattern, text)] == [
            adapter
        ]
