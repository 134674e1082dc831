"""`cl-lightning edit`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from cl_lightning.cli.flags import AllowedImports, CkptPath, Flag, MovedBackbone
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.text import composed, printable


def edit(
    ckpt_path: CkptPath,
    out: Annotated[str, Flag("The new run folder.", "NEW_RUN")],
    remove: Annotated[Sequence[str], Flag("Forget a class.", "NAME")] = (),
    rename: Annotated[
        Sequence[str], Flag("Rename a class. If NEW is a known one, the two are merged.", "OLD=NEW")
    ] = (),
    overwrite: Annotated[bool, Flag("Replace the run that the new folder holds.")] = False,
    backbone: MovedBackbone = None,
    imports: AllowedImports = (),
) -> None:
    """Remove, rename or merge a run's classes, into a new run folder. No images are needed."""
    from cl_lightning.inference.editing import edit_run
    from cl_lightning.runs.run import Run

    # Only a name with "=" in it makes the known classes matter here.
    known_classes: set[str] = set()
    if any(text.count("=") > 1 for text in rename):
        known_classes = set(map(composed, Run.open(ckpt_path).checkpoint["class_names"]))
    new_names: dict[str, str] = {}
    for text in rename:
        old, new = _split_renaming(text, known_classes)
        if new_names.setdefault(old, new) != new:
            raise UserError("--rename gives one class two new names.")
    names = edit_run(
        ckpt_path,
        out,
        remove=remove,
        rename=new_names,
        backbone=backbone,
        allow_imports=import_modules(imports),
        overwrite=overwrite,
    )
    print(f"{Path(out)} has {len(names)} classes: {listing(map(printable, names), limit=20)}")


def _split_renaming(text: str, known_classes: Collection[str]) -> tuple[str, str]:
    """Split OLD=NEW after the longest known name, or else at the first "="."""
    if "=" not in text:
        raise UserError(f"--rename is '{text}', but must be OLD=NEW.")
    old = text.rpartition("=")[0]
    while "=" in old and composed(old) not in known_classes:
        old = old.rpartition("=")[0]
    return old, text[len(old) + 1 :]
