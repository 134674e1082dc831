"""The versions and commits of the code that a run was made with."""

import json
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGES = (
    "cl-lightning",
    "torch",
    "torchvision",
    "lightning",
    "timm",
    "POT",
    "pillow",
    "numpy",
    "scikit-learn",
)


def package_versions() -> dict[str, str | None]:
    """Return the versions of Python and of the packages that decide a run's numbers."""
    return {"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES}


@cache
def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@cache
def package_commit() -> str | None:
    """Return the commit of the checkout or git URL that the package comes from, if any."""
    checkout = Path(__file__).parents[2]
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists():
            return _describe(checkout)
        origin = metadata.distribution("cl-lightning").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return None


@cache
def code_commit(*modules: str) -> str | None:
    """Return the commit of the repository that holds the user's code, if any does."""
    for name in modules:
        # Looking for a module would run its package, which the user may not have allowed.
        module = sys.modules.get("__main__" if name.startswith("__main__.") else name)
        source = getattr(module, "__file__", None)
        if source is None:
            continue
        file = Path(source)
        with suppress(OSError, subprocess.SubprocessError):
            _git(file.parent, "ls-files", "--error-unmatch", "--", file.name)
            return _describe(file.parent)
    return None


def _describe(folder: Path) -> str:
    return _git(folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()
