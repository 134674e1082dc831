"""`cl-lightning export`."""

from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.cli.stored.opening import predictor_for
from cl_lightning.core.errors import UserError
from cl_lightning.inference.export import check_exportable, export_onnx
from cl_lightning.runs.run import checkpoint_path


def export(given: Given) -> None:
    out = Path(given["out"]).expanduser()
    checkpoint = checkpoint_path(given["ckpt_path"])
    if out.resolve() == checkpoint.resolve():
        raise UserError(f"{out} is the checkpoint, which stays as it is. Give another --out.")
    check_exportable(out, given["overwrite"])
    predictor = predictor_for(given)
    outputs = export_onnx(predictor, out, overwrite=given["overwrite"], novelty=given["novelty"])
    size = predictor.preprocessing["image_size"]
    print(
        f"{out}: images [N, 3, {size}, {size}] in [0, 1] -> label [N], confidences "
        f"[N, {len(predictor.class_names)}]{', novelty [N]' if 'novelty' in outputs else ''}"
    )
