"""`cl-lightning cache`."""

from cl_lightning.cli.parser import Given
from cl_lightning.core.errors import UserError
from cl_lightning.core.store import (
    CHECKED,
    FEATURES,
    VARIABLE,
    cache_folder,
    count_entries,
    files_of,
)


def cache(given: Given) -> None:
    folder = cache_folder()
    # By their names, as the folder may be one in which the user keeps other things.
    parts = files_of(folder / FEATURES), list((folder / CHECKED).glob("[0-9a-f]" * 32 + "*"))
    try:
        features, checked = (sum(x.stat().st_size for x in files) / 2**20 for files in parts)
        for file in (x for files in parts for x in files if given["clear"]):
            file.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from error
    if given["clear"]:
        print(f"Removed {features + checked:,.1f} MB from {folder}.")
        return
    count = count_entries(folder / FEATURES)
    print(f"Folder: {folder} ({VARIABLE} names another)")
    print(f"Features: {'unreadable' if count is None else f'{count:,}'} ({features:,.1f} MB)")
    print(f"Records of checked images: {checked:,.1f} MB")
