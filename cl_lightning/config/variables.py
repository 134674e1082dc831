"""Environment variables in a config's values."""

import os
import re
from pathlib import Path
from typing import Any

from cl_lightning.core.errors import UserError

#: ${NAME} anywhere, or $NAME as a whole part of a path. Any other dollar sign is text.
_VARIABLE = re.compile(r"\$\{([^}]*)\}|(?<![^/])\$([A-Z_][A-Z0-9_]*)(?![^/])")


def expand_variables(value: Any, file: Path, key: str = "") -> Any:
    """Return settings with each variable replaced by its value. One that is not set is refused."""
    if isinstance(value, dict):
        prefix = f"{key}." if key else ""
        return {name: expand_variables(item, file, prefix + name) for name, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, file, key) for item in value]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> str:
        name = match[2] or match[1]
        if not name.isidentifier():
            raise UserError(
                f"{file}: {key} holds {match[0]}. Only environment variables are expanded, as in "
                "${SCRATCH}."
            )
        if not os.environ.get(name):
            raise UserError(f"{file}: {key} holds {match[0]}, but the variable {name} is not set.")
        return os.environ[name]

    return _VARIABLE.sub(look_up, value)
