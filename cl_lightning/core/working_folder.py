"""The working folder joins the import path only once the user names a module in it.

Libraries try to import optional packages. In a run folder from someone else, a file with the name
of such a package would otherwise be executed.
"""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path


def allow_module(name: str) -> None:
    """Make a dotted name importable if it starts with a module that only the working folder has."""
    parts = name.split(".")
    package = parts[0]
    if not package.isidentifier() or package in sys.modules:
        return
    files = []
    for length in range(1, len(parts) + 1):
        module = Path(*parts[:length])
        files += [Path(f"{module}.py"), module / "__init__.py"]
    if any(map(os.path.isfile, files)) and find_spec(package) is None:
        sys.path.append(str(Path.cwd()))  # Last, so that it shadows nothing.


def allow_modules_in(text: str) -> None:
    """Call `allow_module` for all in a config or a flag that could be the path of a class."""
    for name in re.findall(r"(?<![\w./])\w+(?:\.\w+)+", text):
        allow_module(name)
