"""Long lists of faults: a message shows the first few, and a file holds them all."""

import hashlib
from collections.abc import Sequence

from cl_lightning.core.store import CHECKED, cache_folder

_SHOWN, _WIDTH = 15, 300


def fault_lines(faults: Sequence[str]) -> str:
    """Return the end of a message, with each fault that is shown on a line of its own."""
    lines = [fault[:_WIDTH] for fault in faults[:_SHOWN]]
    rest = len(faults) - _SHOWN
    if rest > 0:
        text = "".join(f"{fault}\n" for fault in faults).encode(errors="backslashreplace")
        file = cache_folder() / CHECKED / f"{hashlib.sha256(text).hexdigest()[:32]}.txt"
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text)
            lines.append(f"and {rest:,} more. All are listed in {file}")
        except OSError as error:
            lines.append(f"and {rest:,} more. {file} cannot take the list: {error.strerror}.")
    return "".join(f"\n  {line}" for line in lines)
