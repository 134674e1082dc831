"""Exporting a predictor to ONNX."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.execution import Execution
from cl_lightning.core.errors import RunError, UserError, first_line
from cl_lightning.core.tensors import coloured_images
from cl_lightning.inference.predictor import Predictor, answers_of, confidences_of
from cl_lightning.runs.folder import write_whole

logger = logging.getLogger(__name__)

OPSET = 18
#: The most that a confidence from the file may differ from the predictor's in float32.
TOLERANCE = 1e-3


class _Scorer(nn.Module):
    def __init__(self, predictor: Predictor, novelty: bool) -> None:
        super().__init__()
        self.method, self.task = predictor.method, predictor.task
        self.outputs = ["confidences", "novelty"] if novelty else ["confidences"]
        self.eval()

    def forward(self, images: Tensor) -> tuple[Any, ...]:
        if "novelty" in self.outputs:
            return answers_of(self.method, self.task, images)
        return (confidences_of(self.method, self.task, images),)


def export_onnx(
    predictor: Predictor, path: str | Path, *, overwrite: bool = False, novelty: bool | None = None
) -> list[str]:
    """Write one ONNX file that maps `images` to `label` and `confidences`, for any batch size.

    The file computes in float32, and is written only if onnxruntime then gives the confidences of
    a predictor in float32. One with a `frozen_precision` rounds otherwise, and the gap is logged.
    The names of the file's outputs are returned.

    Args:
        predictor: The model, with its task if it is task-incremental.
        path: The file.
        overwrite: Replace the file if it exists.
        novelty: Add `novelty` as a third output. If None, a calibrated method gets it.
    """
    path = Path(path).expanduser()
    check_exportable(path, overwrite)
    if novelty:
        predictor.require_novelty()
    if novelty is None:
        novelty = predictor.method.has_calibrated_confidences
    scorer = _Scorer(predictor, novelty)
    try:
        with _quiet(), _in_float32(predictor):
            model = _trace(scorer)
            _add_names(model, predictor, novelty)
            content = model.SerializeToString()
            _compare(content, scorer)
    except Exception as error:  # The exporter wraps whatever went wrong, in many types.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        name = type(predictor.method).__name__
        raise UserError(f"{name} cannot be exported to ONNX: {first_line(cause)}") from error
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error
    if predictor.frozen_precision:
        _report_rounding(predictor, scorer)
    return ["label", *scorer.outputs]


def check_exportable(path: Path, overwrite: bool) -> None:
    """Refuse what would make an export fail after its work is done."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if not find_spec(package):
            raise UserError(
                f"Exporting needs {package}. Install the extra, in a clone with: "
                "pip install '.[onnx]'"
            )
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Name another file, or replace it with --overwrite.")


def _trace(scorer: _Scorer) -> Any:
    example = _images(scorer, 3)
    with torch.no_grad():
        program = torch.onnx.export(
            scorer,
            (example,),
            input_names=["images"],
            output_names=scorer.outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes on each node hold the paths of this machine's source files.
    for part in (*model.graph.node, *model.graph.value_info, model.graph):
        del part.metadata_props[:]
    return model


def _add_names(model: Any, predictor: Predictor, novelty: bool) -> None:
    """Add the output `label`, and what a caller must know as metadata."""
    from onnx import TensorProto, helper

    graph, names = model.graph, predictor.class_names
    texts = [name.encode(errors="backslashreplace") for name in names]
    graph.initializer.append(
        TensorProto(
            name="class_names", data_type=TensorProto.STRING, dims=[len(names)], string_data=texts
        )
    )
    graph.node.append(
        helper.make_node("ArgMax", ["confidences"], ["best_class"], axis=1, keepdims=0)
    )
    graph.node.append(helper.make_node("Gather", ["class_names", "best_class"], ["label"]))
    graph.output.insert(0, helper.make_tensor_value_info("label", TensorProto.STRING, ["batch"]))
    facts = {"class_names": json.dumps(names), **predictor.preprocessing}
    if novelty and predictor.novelty_limit is not None:
        facts["novelty_limit"] = predictor.novelty_limit
    if predictor.task:
        facts["task"] = predictor.task.name
    helper.set_model_props(model, {key: str(value) for key, value in facts.items()})


def _compare(content: bytes, scorer: _Scorer) -> None:
    """Run the file on other images and batch sizes than it was traced with."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    for images in _images(scorer, 8).split([7, 1]):
        exported = session.run(scorer.outputs, {"images": images.cpu().numpy()})
        with torch.no_grad():
            expected = scorer(images)
        for name, found, wanted in zip(scorer.outputs, exported, expected, strict=True):
            gap = (torch.tensor(found) - wanted.cpu()).abs().max()
            if not gap <= TOLERANCE:  # Also if it is NaN.
                raise ValueError(f"the file's {name} differ by up to {gap:.2g}.")


@torch.no_grad()
def _report_rounding(predictor: Predictor, scorer: _Scorer) -> None:
    images = _images(scorer, 8)
    with _in_float32(predictor):
        exact = predictor.confidences(images)
    gap = (predictor.confidences(images) - exact).abs().max()
    logger.warning(
        f"This run predicts in {predictor.frozen_precision}, and the file in float32. Their "
        f"confidences differ by up to {gap:.2g} on eight made-up images, and can by more on yours, "
        f"so a close call may get another label. The file agrees to {TOLERANCE} with "
        "`predict --trainer.frozen_precision null`."
    )


def _in_float32(predictor: Predictor) -> AbstractContextManager[None]:
    return Execution().running(predictor.method.backbone)


def _images(scorer: _Scorer, count: int) -> Tensor:
    return coloured_images(count, scorer.method.backbone.image_size).to(scorer.method.device)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks, and the graph that it prints when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
