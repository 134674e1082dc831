"""`cl-lightning analyse`."""

from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.cli.stored.evaluate import open_for_scoring
from cl_lightning.inference.analysis import examine
from cl_lightning.reporting.analysis import analysis_files, headline
from cl_lightning.reporting.files import refuse_taken, write_files


def analyse(given: Given) -> None:
    out, path = (Path(given[x]).expanduser().absolute() for x in ("out", "ckpt_path"))
    if not given["overwrite"]:
        refuse_taken(out, ["index.html", "classes.csv"])
    name = path.name if path.is_dir() else f"{path.parent.name}/{path.name}"
    run = open_for_scoring(given)
    with run.trainer.inference_context(run.method, run.data.pipeline) as passes:
        found = examine(
            run.method, run.readouts, run.data, passes, name, with_photos=given["photos"]
        )
    write_files(out, analysis_files(found), given["overwrite"])
    for label, value in headline(found).items():
        print(f"{label}: {value}")
