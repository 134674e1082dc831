"""Identifies the user's own code in a run, so that no result outlives an edit of it."""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from cl_lightning.core.configured import PACKAGE

_LIBRARIES = (PACKAGE, "torch", "torchvision", "timm", "lightning", *sys.stdlib_module_names)


def code_hashes(config: Any, objects: Iterable[object] = ()) -> dict[str, str]:
    """Hash the modules of the classes that a config names, and the local ones that they import.

    Of a script or a notebook, only the classes of `objects` count.
    """
    hashes = _script_hashes(objects)
    pending = [path.rpartition(".")[0] for path in _class_paths(config)]
    while pending:
        module = pending.pop()
        package = module.partition(".")[0]
        if module in hashes or module == "__main__" or package in _LIBRARIES:
            continue
        tree = _tree(module)
        if tree is None:
            continue
        hashes[module] = _hash(tree)
        for imported in _imports(module, tree):
            if imported.partition(".")[0] == package or _is_local(imported):
                pending.append(imported)
    return dict(sorted(hashes.items()))


def _script_hashes(objects: Iterable[object]) -> dict[str, str]:
    hashes = {}
    for instance in objects:
        for cls in type(instance).__mro__:
            if cls.__module__ != "__main__":
                continue
            with suppress(OSError, TypeError, SyntaxError):  # Some interpreters keep no source.
                hashes[f"__main__.{cls.__name__}"] = _hash(ast.parse(inspect.getsource(cls)))
    return hashes


def _source_file(module: str) -> Path | None:
    """Return a module's source file. At most its package is imported."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file:
        with suppress(ImportError, ValueError, AttributeError):
            spec = find_spec(module)
            file = spec.origin if spec else None
    return Path(file) if file and file.endswith(".py") else None


def _class_paths(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if value.get("class_path"):
            yield value["class_path"]
        for item in value.values():
            yield from _class_paths(item)


def _tree(module: str) -> ast.Module | None:
    file = _source_file(module)
    if file is not None:
        with suppress(OSError, SyntaxError):
            return ast.parse(file.read_bytes())
    return None


def _hash(tree: ast.Module) -> str:
    """Comments and layout do not count."""
    return hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest()


def _imports(module: str, tree: ast.Module) -> Iterator[str]:
    """Yield the names that a module imports. Some are no modules."""
    file = _source_file(module)
    is_package = file is not None and file.stem == "__init__"
    package = module if is_package else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield parent
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def _is_local(module: str) -> bool:
    """Tell a module of the user's from one that is installed."""
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or [""])))
    is_installed = "site-packages" in place.parts or "dist-packages" in place.parts
    return not is_installed and not place.is_relative_to(sysconfig.get_path("stdlib"))
