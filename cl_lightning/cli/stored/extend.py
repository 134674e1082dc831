"""`cl-lightning extend`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cl_lightning.cli.fit import train
from cl_lightning.cli.flags import AcceptChangedCode, AllowedImports, CkptPath, Flag, MovedBackbone
from cl_lightning.core.configured import import_modules


def extend(
    fit_flags: Sequence[str],
    ckpt_path: CkptPath,
    new_run: Annotated[str, Flag("The new run folder.", "NEW_RUN", "--trainer.default_root_dir")],
    root: Annotated[
        str | None, Flag("The new images: class folders or a manifest.", "PATH", "--data.root")
    ] = None,
    task_name: Annotated[
        str | None, Flag("The new task's name. By default, task-N.", "NAME", "--data.task_name")
    ] = None,
    overwrite: Annotated[bool, Flag("Replace the run that the new folder holds.")] = False,
    accept_changed_code: AcceptChangedCode = False,
    backbone: MovedBackbone = None,
    imports: AllowedImports = (),
) -> None:
    """Learn a folder as a run's next task, into a new run folder. The old data may be gone.

    Settings are the old run's. Any other flag of fit, such as --model.epochs, changes one.
    """
    from cl_lightning.backbone.loading.names import loading_once
    from cl_lightning.config.extension import inherited_config

    modules = import_modules(imports)
    flags = [*fit_flags, f"--trainer.default_root_dir={new_run}"]
    if root is not None:
        flags.append(f"--data.root={root}")
    if task_name is not None:
        flags.append(f"--data.task_name={task_name}")
    with loading_once():
        base = inherited_config(Path(ckpt_path).expanduser().absolute(), backbone, modules)
        train(flags, base, overwrite, accept_changed_code)
