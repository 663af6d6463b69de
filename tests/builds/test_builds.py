"""Choosing and installing builds, on made-up drivers and stand-in wheels."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from types import SimpleNamespace

import pytest
from workspaces import CHECKOUT

from pareflow.builds import choice, install
from pareflow.builds.checks import check
from pareflow.builds.choice import FAMILIES, choose_builds
from pareflow.builds.machine import Machine
from pareflow.errors import PareflowError, UnavailableError

LOCK = (CHECKOUT / "requirements.lock").read_text()
PINS = dict(re.findall(r"^(\S+)==(\S+)", LOCK, re.MULTILINE))
H100, L4, V100, P40, M60 = (9, 0), (8, 9), (7, 0), (6, 1), (5, 2)
PINNED = f"torch=={PINS['torch']}", f"onnxruntime-gpu=={PINS['onnxruntime']}"
FOR_12 = "torch==2.10.0", "onnxruntime-gpu==1.26.0"
FULL, RTX = "tensorrt-cu{}>=10.8,<12".format, f"tensorrt-rtx-cu{{}}=={PINS['tensorrt-rtx']}".format


def requirements(machine, torch_cuda):
    builds = choose_builds(machine, torch_cuda).values()
    return {build.requirements[0] for each in builds for build in each}


@pytest.mark.parametrize(
    ("driver", "gpus", "cuda", "expected"),
    [
        ((13, 0), (H100,), 13, {*PINNED, FULL(13)}),
        ((14, 1), (L4,), 13, {*PINNED, FULL(13), RTX(13)}),
        ((12, 2), (L4,), 12, {*FOR_12, FULL(12), RTX(12)}),
        ((12, 8), (L4, H100), 12, {*FOR_12, FULL(12)}),
        ((13, 0), (H100, V100), 12, {*FOR_12, "tensorrt-cu12==10.4.0"}),
        ((13, 0), (P40,), 12, {"torch==2.14.1+cu126", FOR_12[1], "tensorrt==8.6.1.post1"}),
        ((12, 2), (M60,), 12, {"torch==2.14.1+cu126"}),
    ],
)
def test_the_builds_suit_the_driver_and_the_oldest_gpu(driver, gpus, cuda, expected):
    chosen = requirements(Machine(driver, gpus, python=(3, 11)), cuda)
    assert chosen == {*expected, f"cuda-bindings>=12.9,<{cuda + 1}"}


def test_what_has_no_wheel_is_not_chosen():
    assert not choose_builds(Machine((12, 2), (P40,), python=(3, 12)))["tensorrt"]
    assert requirements(Machine((12, 6), ((8, 7),), "aarch64"), None) == {"cuda-bindings>=12.9,<13"}


def test_onnx_runtime_shares_torchs_libraries_or_brings_its_own():
    assert FOR_12[1] in requirements(Machine((13, 0), (L4,)), torch_cuda=12)
    assert not choose_builds(Machine((12, 2), (L4,)), torch_cuda=13)["onnxruntime"]
    (alone,) = choose_builds(Machine((13, 0), (V100,)))["onnxruntime"]
    assert alone.requirements == ("onnxruntime-gpu[cuda,cudnn]==1.26.0", "nvidia-cudnn-cu12<9.11")


@pytest.mark.parametrize(
    ("driver", "gpu", "said"), [((11, 8), L4, "Update it to 525"), ((11, 4), (3, 7), r"ity 3\.7")]
)
def test_a_machine_too_old_for_any_build_is_told_so(driver, gpu, said):
    with pytest.raises(UnavailableError, match=said):
        choose_builds(Machine(driver, (gpu,)))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_driver_describes_the_machine(tmp_path):
    source = """
    int cuInit(int flags) { return flags; }
    int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
    int cuDeviceGetCount(int *count) { *count = 2; return 0; }
    int cuDeviceGet(int *device, int index) { *device = index; return 0; }
    int cuDeviceComputeCapability(int *a, int *b, int device) { *a = 7; *b = 5 * device; return 0; }
    """
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)
    script = "from pareflow.builds.machine import *; print(this_machine())"
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert "cuda=(12, 4), capabilities=((7, 0), (7, 5))" in said


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_leaves_the_chosen_builds_out_of_the_lock_and_nothing_otherwise(tmp_path):
    for name in ("Makefile", "requirements.lock", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/pip").write_text('#!/bin/sh\ncase "$*" in *--req*) cat "$5";; esac\n')
    (tmp_path / ".venv/bin/pip").chmod(0o755)
    make = ["make", "--silent", "--always-make", "setup", f"PYTHON={sys.executable}"]
    assert LOCK in subprocess.check_output(make, cwd=tmp_path, text=True)
    (tmp_path / ".venv" / install.RECORD.name).touch()
    kept = re.findall(r"^(\S+)==", subprocess.check_output(make, cwd=tmp_path, text=True), re.M)
    assert {"numpy", "onnx", "torch-pruning"} <= set(kept)
    assert not [name for name in kept if re.fullmatch("|".join(FAMILIES.values()), name)]
    assert PINS["torchvision"] == choice.TORCHVISION


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """The lock's packages on an L4 with driver 580. Of them, the CPU's ONNX Runtime won't do."""
    here = SimpleNamespace(
        versions=dict(PINS), working={"torch", "cuda.bindings"}, unreachable=set(), swaps=[]
    )

    def installed(family):
        names = [name for name in here.versions if re.fullmatch(family, name)]
        return {name: SimpleNamespace(version=here.versions[name]) for name in names}

    def swap_in(build, family, accept):
        here.swaps.append(build.requirements[0])
        if build.module in here.unreachable:
            raise PareflowError("no route")
        name, _, version = build.requirements[0].partition("==")
        here.versions[name] = version
        here.working.add(build.module)
        accept()

    def check(module, gpu):
        if module not in here.working:
            raise PareflowError("no kernel ran")
        return "works"

    for stand_in in (installed, swap_in, check):
        monkeypatch.setattr(install, stand_in.__name__, stand_in)
    monkeypatch.setattr(install, "_torch_cuda", lambda: 13)
    monkeypatch.setattr(install, "this_machine", lambda: Machine((13, 0), (L4,)))
    monkeypatch.setattr(install, "RECORD", tmp_path / "record.json")
    return here


def test_only_what_does_not_work_is_replaced_and_only_once(environment, monkeypatch):
    assert install.install_builds(once=True) == []
    assert environment.swaps == [PINNED[1], FULL(13)]
    for slow in ("this_machine", "check", "swap_in"):
        monkeypatch.setattr(install, slow, None)
    assert install.install_builds(once=True) == []


def test_a_failure_stops_no_other_part_and_is_tried_again_on_request(environment):
    environment.unreachable = {"onnxruntime", "tensorrt"}
    assert install.install_builds(once=True) == ["onnxruntime"]
    environment.unreachable = set()
    install.install_builds(once=True)
    assert environment.swaps == [PINNED[1], FULL(13), RTX(13)]
    assert install.install_builds() == []
    assert environment.swaps[3:] == [PINNED[1], FULL(13)]


def test_a_new_pin_is_followed_unless_the_user_installed_another_build(environment, monkeypatch):
    install.install_builds(once=True)
    environment.swaps.clear()
    environment.versions["torch"] += "+cu126"
    for pin in ("TORCH", "ONNXRUNTIME", "TENSORRT_RTX"):
        monkeypatch.setattr(choice, pin, "99.0")
    install.install_builds(once=True)
    assert environment.swaps == ["onnxruntime-gpu==99.0"]


def test_a_host_without_torch_gets_none(environment):
    del environment.versions["torch"]
    environment.working.remove("torch")
    install.RECORD.write_text('{"machine": ')  # and a damaged record is as good as none
    assert install.install_builds(once=True) == []
    assert environment.swaps == [PINNED[1], FULL(13)]


SWAP = """
import os, signal, sys
from pareflow.builds.choice import Build
from pareflow.builds.swap import restore, swap_in
from pareflow.errors import PareflowError

def refuse():
    raise PareflowError("no kernel ran")

trials = {"works": list, "fails": refuse, "killed": lambda: os.kill(os.getpid(), signal.SIGKILL)}
restore()
for name, trial in (each.split(":") for each in sys.argv[1:]):
    try:
        swap_in(Build("standin", (name,)), "standin-.*", trials[trial])
    except PareflowError as failure:
        print(failure)
"""


def write_wheel(folder, name, version, files, needs=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file in files:
            wheel.writestr(file, f"# {name} {version}")
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", about + (needs and f"Requires-Dist: {needs}\n"))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_pip_swaps_builds_that_share_files_and_a_failure_or_a_kill_changes_nothing(tmp_path):
    for version, build in enumerate(("cpu", "gpu")):
        files = "standin/__init__.py", f"standin/{build}.py"
        write_wheel(tmp_path, f"standin_{build}", 1, files, needs=f"kernels=={version}")
        write_wheel(tmp_path, "kernels", version, ["kernels.py"])
    venv.create(tmp_path / "venv", symlinks=True)
    site = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (site / "ours.pth").write_text(f"{sysconfig.get_path('purelib')}\n{CHECKOUT / 'src'}\n")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}

    def swap(*swaps):
        command = [tmp_path / "venv/bin/python", "-c", SWAP, *swaps]
        ran = subprocess.run(command, env=os.environ | offline, stdout=subprocess.PIPE, text=True)
        paths = [path for path in (tmp_path / "venv").rglob("*") if path.suffix != ".pyc"]
        return ran.stdout, {path: path.suffix == ".py" and path.read_text() for path in paths}

    _, before = swap("standin-cpu:works")
    said = "No matching distribution found for standin-absent\nno kernel ran\n"
    assert swap("standin-absent:works", "standin-gpu:fails") == (said, before)
    assert swap("standin-gpu:killed")[1] != before
    assert swap() == ("", before)
    _, after = swap("standin-gpu:works")
    assert {*after.values()} == {False, "# standin_gpu 1", "# kernels 1"}
    assert not [path for path in after if "cpu" in path.name or "replaced" in path.name]


def test_openvino_is_described_and_a_library_that_crashes_is_named(tmp_path, monkeypatch):
    assert check("openvino", gpu=False).startswith(
        f"{metadata.version('openvino')}, on the CPU, in fp32"
    )
    (tmp_path / "openvino.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(PareflowError, match="ends the process, with status -9"):
        check("openvino", gpu=False)
