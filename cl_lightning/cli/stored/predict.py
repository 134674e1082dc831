"""`cl-lightning predict`."""

import csv
import io
import json
import logging
import sys
from collections.abc import Callable, Sequence

from cl_lightning.cli.parser import Given
from cl_lightning.cli.stored.opening import frozen_precision, predictor_for
from cl_lightning.core.errors import RunError, UserError, check_range, escape_controls, listing
from cl_lightning.core.text import no_formula
from cl_lightning.data.images.decoding import UnreadableImage
from cl_lightning.inference.predictor import Prediction
from cl_lightning.trainer.precision import find_device

logger = logging.getLogger(__name__)

#: Takes a path, the label to give, and the prediction.
Writer = Callable[[str, str, Prediction], object]


def predict(given: Given) -> None:
    check_range("top_k", given["top_k"], at_least=1)
    predictor = predictor_for(
        given,
        device=find_device(given["trainer.accelerator"]),
        batch_size=given["data.batch_size"],
        frozen_precision=frozen_precision(given),
    )
    if given["unknown"]:
        predictor.require_novelty()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that is not valid text goes out as the bytes that it came as.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")

    top_k = min(given["top_k"], len(predictor.class_names))
    write, done, failed = None, 0, 0
    for path, outcome in predictor.classify_files(given["paths"], top_k):
        if isinstance(outcome, UnreadableImage):
            logger.warning("Cannot read %s: %s.", path, outcome.reason)
            failed += 1
        else:
            write = write or _WRITERS[given["format"]](top_k)
            write(path, "" if given["unknown"] and outcome.unknown else outcome.label, outcome)
            done += 1
        if (done + failed) % predictor.batch_size == 0:
            sys.stdout.flush()
    if failed:
        raise RunError(f"{failed} file(s) could not be read; {done} were classified.")
    if not done:
        raise UserError(f"There is no image in {listing(given['paths'])}.")


def _csv_writer(top_k: int) -> Writer:
    def write_row(cells: Sequence[str]) -> None:
        # With the usual line ending, the module quotes cells that hold either kind of line break.
        csv.writer(line := io.StringIO()).writerow(cells)
        row = line.getvalue().removesuffix("\r\n")
        print(escape_controls(row) if sys.stdout.isatty() else row)

    def write(path: str, label: str, prediction: Prediction) -> None:
        top = [(label, prediction.confidence), *prediction.top[1:]]
        cells = (cell for name, share in top for cell in (no_formula(name), f"{share:.4f}"))
        novelty = "" if prediction.novelty is None else f"{prediction.novelty:.4f}"
        write_row([no_formula(path), *cells, novelty])

    ranks = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
    write_row(
        ["path", *(name + rank for rank in ranks for name in ("label", "confidence")), "novelty"]
    )
    return write


def _jsonl_writer(top_k: int) -> Writer:
    def write(path: str, label: str, prediction: Prediction) -> None:
        top = [{"label": name, "confidence": round(share, 6)} for name, share in prediction.top]
        novelty = prediction.novelty and round(prediction.novelty, 6)
        print(json.dumps({"path": path, **top[0], "label": label, "top": top, "novelty": novelty}))

    return write


_WRITERS = {"csv": _csv_writer, "jsonl": _jsonl_writer}
