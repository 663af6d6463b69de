"""Which source files and which libraries a script would import, found without importing them."""

import ast
import hashlib
import json
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

import platformdirs

from pareflow.errors import PareflowError
from pareflow.flow.digests import read_memo, write_whole

# These decide when a step runs or how it is shown, never what it writes.
_BOOKKEEPING = (
    *("pareflow.explanations", "pareflow.flow", "pareflow.params", "pareflow.progress"),
    *("dvc", "joblib", "platformdirs", "pooch", "pydantic", "pydantic_core", "rich", "ruamel"),
)
# Hosts differ in these, and a portable step must not rerun for that. The host's fingerprint has
# those for the GPU, Paddle's are pinned apart, and a framework counts if `model.source` needs it.
_OPTIONAL = ("cuda", "pycuda", "triton", "fastai", "keras", "paddle", "paddleslim", "x2paddle")
_TYPE_CHECKING = ("TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass
class Imports:
    files: dict[str, Path] = field(default_factory=dict)  # by module name
    libraries: dict[str, str] = field(default_factory=dict)  # versions, by top-level module


def imports_of(
    script: Path | None, modules: Collection[str] = (), unused: Collection[str] = ()
) -> Imports:
    """Follow every import, inside functions too, through pareflow and the user's own code.

    An installed library is not entered: its version stands for it. Nor are the `unused` modules.
    """
    found, pending, seen = Imports(), list(modules), set(unused)
    if script:
        found.files[script.name] = script
        pending += _imported_names(script, package="")
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        if name in seen or top in sys.stdlib_module_names or _is_bookkeeping(name):
            continue
        if top in _OPTIONAL and name not in modules:
            continue
        seen.add(name)
        if name != top:
            pending.append(name.rpartition(".")[0])
        if top != "pareflow" and _is_installed(top):
            # Not by distribution: onnxruntime and onnxruntime-gpu write the same portable files.
            found.libraries[top] = " ".join(sorted(set(map(_version, _distributions()[top]))))
        elif (spec := _find(name)) and spec.origin and spec.has_location:
            file = found.files[name] = Path(spec.origin)
            if file.suffix == ".py":
                pending += _imported_names(file, spec.parent or "")
            if spec.submodule_search_locations and top == "pareflow":
                data = [*file.parent.glob("*.jinja"), *file.parent.glob("*.txt")]
                found.files |= {f"{name}/{each.name}": each for each in data}
    return found


@cache
def meaning_of(config: Path) -> str:
    """A hash of a config's code without its descriptions, which only the docs and help show."""
    tree = ast.parse(config.read_bytes(), config)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [each for each in node.keywords if each.arg != "description"]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _is_bookkeeping(name: str) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in _BOOKKEEPING)


def _is_installed(top: str) -> bool:
    """Whether a module came whole from a wheel, unlike a checkout or an editable install."""
    spec = _find(top)
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    in_site = any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)
    return in_site and top in _distributions()


@cache
def _find(name: str) -> ModuleSpec | None:
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name)
    # find_spec would import the parents.
    package = _find(parent)
    if package is None or package.submodule_search_locations is None:
        return None
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(package.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


@cache
def _imported_names(file: Path, package: str) -> list[str]:
    try:
        tree = ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise PareflowError(f"{file}, line {error.lineno}: {error.msg}.") from None
    names = []
    depth = package.count(".") + 1 if package else 0
    for node in _runtime_nodes(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            module = resolve_name("." * node.level + (node.module or ""), package)
            # Each name may be a submodule; those that are not are simply not found.
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names


def _runtime_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) in _TYPE_CHECKING:
        children = node.orelse
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _runtime_nodes(child)


@cache
def _version(distribution: str) -> str:
    # `2.14.1+cpu` and `2.14.1+cu130` write the same portable files.
    return metadata.version(distribution).partition("+")[0]


@cache
def _distributions() -> dict[str, list[str]]:
    """Distributions by top-level module. The scan takes a second, so it is remembered."""
    environment = hashlib.sha256(sys.prefix.encode()).hexdigest()[:12]
    memo = platformdirs.user_cache_path("pareflow") / f"distributions-{environment}.json"
    installed = sorted(path.name for place in sys.path for path in Path(place).glob("*.*-info"))
    remembered = read_memo(memo)
    if remembered.get("installed") != installed:
        remembered = {"installed": installed, "modules": metadata.packages_distributions()}
        with suppress(OSError):  # a home folder may be read-only
            write_whole(memo, json.dumps(remembered))
    return dict(remembered["modules"])
