"""`cl-lightning export`."""

from collections.abc import Sequence
from pathlib import Path

from cl_lightning.cli.stored_run import RunParser, predictor_for
from cl_lightning.inference.export import check_exportable, export_onnx


def export(arguments: Sequence[str]) -> None:
    """Write a run as one ONNX file, with normalisation, routing and class names inside."""
    parser = RunParser("export", export)
    parser.add_argument("--out", required=True, metavar="FILE", help="Such as model.onnx.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    parser.add_task()
    given = vars(parser.parse_args(arguments))
    out = Path(given["out"]).expanduser()
    check_exportable(out, given["overwrite"])
    predictor = predictor_for(given)
    export_onnx(predictor, out, overwrite=given["overwrite"])
    size = predictor.preprocessing["image_size"]
    print(
        f"{out}: images [N, 3, {size}, {size}] in [0, 1] -> label [N], confidences "
        f"[N, {len(predictor.class_names)}]"
    )
