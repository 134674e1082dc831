"""`cl-lightning export`."""

from pathlib import Path
from typing import Annotated

from cl_lightning.cli.flags import AllowedImports, CkptPath, Flag, MovedBackbone, TaskName
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError


def export(
    ckpt_path: CkptPath,
    out: Annotated[str, Flag("Such as model.onnx.", "FILE")],
    overwrite: Annotated[bool, Flag("Replace the file if it exists.")] = False,
    novelty: Annotated[
        bool, Flag("Add the output novelty. By default, a calibrated model such as photos has it.")
    ] = False,
    task: TaskName = None,
    backbone: MovedBackbone = None,
    imports: AllowedImports = (),
) -> None:
    """Write a run as one ONNX file, with normalisation, routing and class names inside."""
    from cl_lightning.inference.export import check_exportable, export_onnx
    from cl_lightning.inference.predictor import Predictor
    from cl_lightning.runs.run import checkpoint_path

    file = Path(out).expanduser()
    if file.resolve() == checkpoint_path(ckpt_path).resolve():
        raise UserError(f"{file} is the checkpoint, which stays as it is. Give another --out.")
    check_exportable(file, overwrite)
    predictor = Predictor(ckpt_path, task, backbone=backbone, allow_imports=import_modules(imports))
    outputs = export_onnx(predictor, file, overwrite=overwrite, novelty=True if novelty else None)
    size = predictor.preprocessing["image_size"]
    print(
        f"{file}: images [N, 3, {size}, {size}] in [0, 1] -> label [N], confidences "
        f"[N, {len(predictor.class_names)}]{', novelty [N]' if 'novelty' in outputs else ''}"
    )
