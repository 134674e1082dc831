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
    hashes = {}
    for cls in (x for own in objects for x in type(own).__mro__ if x.__module__ == "__main__"):
        with suppress(OSError, TypeError, SyntaxError):  # Not every interpreter keeps the source.
            hashes[f"__main__.{cls.__name__}"] = _hash(ast.parse(inspect.getsource(cls)))
    pending = [path.rpartition(".")[0] for path in _class_paths(config)]
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in (*hashes, "__main__") or package in _LIBRARIES or not (tree := _tree(name)):
            continue
        hashes[name] = _hash(tree)
        pending += (x for x in _imports(name, tree) if x.partition(".")[0] == package or _local(x))
    return dict(sorted(hashes.items()))


def file_of(module: str) -> Path | None:
    """Return a module's source file. At most its package is imported."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file) if file.endswith(".py") else None
    with suppress(ImportError, ValueError, AttributeError):
        if (spec := find_spec(module)) and (spec.origin or "").endswith(".py"):
            return Path(str(spec.origin))
    return None


def _class_paths(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if path := value.get("class_path"):
            yield path
        for item in value.values():
            yield from _class_paths(item)


def _tree(module: str) -> ast.Module | None:
    with suppress(OSError, SyntaxError):
        return ast.parse(file.read_bytes()) if (file := file_of(module)) else None
    return None


def _hash(tree: ast.Module) -> str:
    """Comments and layout do not count."""
    return hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest()


def _imports(module: str, tree: ast.Module) -> Iterator[str]:
    """Yield the names that a module imports. Some are no modules."""
    is_package = (file := file_of(module)) and file.stem == "__init__"
    package = module if is_package else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (x.name for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (parent := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{parent}.{x.name}" for x in node.names)


def _local(module: str) -> bool:
    """Tell a module of the user's from one that is installed."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(module.partition(".")[0]):
            place = Path(spec.origin or next(iter(spec.submodule_search_locations or [""])))
            installed = {"site-packages", "dist-packages"} & set(place.parts)
            return not (installed or place.is_relative_to(sysconfig.get_path("stdlib")))
    return False
