"""`cl-lightning cache`."""

from cl_lightning.cli.parser import Given
from cl_lightning.core.errors import UserError
from cl_lightning.core.store import (
    CHECKED,
    FEATURES,
    VARIABLE,
    cache_folder,
    count_entries,
    drop_images,
    files_of,
)


def cache(given: Given) -> None:
    folder = cache_folder()
    if given["drop"]:
        dropped = drop_images(folder / FEATURES, _images_of(given["drop"]))
        print(f"Erased {dropped:,} feature(s) from {folder}.")
        return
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


def _images_of(run: str) -> set[int]:
    """Return the contents of a run's images. The run need not be finished."""
    # Only this flag needs torch.
    from cl_lightning.data.streams.record import contents_of
    from cl_lightning.runs.checkpoint import read_checkpoint
    from cl_lightning.runs.run import checkpoint_path

    contents = contents_of(read_checkpoint(checkpoint_path(run))["run_state"]["images"])
    if not contents:
        raise UserError(f"{run} has no record of its images. --clear erases all features.")
    return contents
