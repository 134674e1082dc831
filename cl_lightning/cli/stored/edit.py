"""`cl-lightning edit`."""

from collections.abc import Collection
from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.text import composed, printable
from cl_lightning.inference.editing import edit_run
from cl_lightning.runs.run import Run


def edit(given: Given) -> None:
    # Only a name with "=" in it makes the known classes matter here.
    known: set[str] = set()
    if any(text.count("=") > 1 for text in given["rename"]):
        known = set(map(composed, Run.open(given["ckpt_path"]).checkpoint["class_names"]))
    pairs = [_pair(text, known) for text in given["rename"]]
    if len(rename := dict(pairs)) < len(set(pairs)):
        raise UserError("--rename gives one class two new names.")
    names = edit_run(
        given["ckpt_path"],
        given["out"],
        remove=given["remove"],
        rename=rename,
        backbone=given["model.backbone"],
        allow_imports=import_modules(given["import"]),
        overwrite=given["overwrite"],
    )
    print(
        f"{Path(given['out'])} has {len(names)} classes: {listing(map(printable, names), limit=20)}"
    )


def _pair(text: str, known: Collection[str]) -> tuple[str, str]:
    pairs = [(text[:x], text[x + 1 :]) for x, letter in enumerate(text) if letter == "="]
    if not pairs:
        raise UserError(f"--rename is '{text}', but must be OLD=NEW.")
    return next((x for x in reversed(pairs) if composed(x[0]) in known), pairs[0])
