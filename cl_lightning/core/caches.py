"""The folder for what can be computed again."""

import os
from pathlib import Path

from platformdirs import user_cache_path

VARIABLE = "CL_LIGHTNING_CACHE"
#: Its parts: the feature store, and the records of the image files that have been checked.
FEATURES, CHECKED = "features", "checked"


def cache_folder() -> Path:
    return Path(os.environ.get(VARIABLE) or user_cache_path("cl-lightning")).expanduser()
