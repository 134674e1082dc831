"""`cl-lightning cache`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from cl_lightning.cli.flags import Flag
from cl_lightning.core.errors import UserError


def cache(
    clear: Annotated[bool, Flag("Empty it, which costs only time.")] = False,
    drop: Annotated[
        str | None, Flag("Erase the features of the images that this run has had.", "RUN")
    ] = None,
) -> None:
    """Show the stored features, and where they are."""
    from cl_lightning.core import store

    if clear and drop:
        raise UserError("Give either --clear or --drop.")
    folder = store.cache_folder()
    if drop:
        dropped = store.drop_images(folder / store.FEATURES, _images_of(drop))
        print(f"Erased {dropped:,} feature(s) from {folder}.")
        return

    # By their names, as the folder may be one in which the user keeps other things.
    feature_files = store.files_of(folder / store.FEATURES)
    record_files = store.files_of(folder / store.CHECKED)
    record_files += (folder / store.CHECKED).glob("[0-9a-f]" * 32 + "*")
    try:
        feature_size, record_size = _megabytes(feature_files), _megabytes(record_files)
        if clear:
            for file in [*feature_files, *record_files]:
                file.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from error
    if clear:
        print(f"Removed {feature_size + record_size:,.1f} MB from {folder}.")
        return
    count = store.count_entries(folder / store.FEATURES)
    print(f"Folder: {folder} ({store.VARIABLE} names another)")
    print(f"Features: {'unreadable' if count is None else f'{count:,}'} ({feature_size:,.1f} MB)")
    print(f"Records of checked images: {record_size:,.1f} MB")


def _megabytes(files: Iterable[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 2**20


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
