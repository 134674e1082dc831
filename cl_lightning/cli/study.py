"""`cl-lightning study`."""

import logging
from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import RunError, listing
from cl_lightning.reporting.files import write_files
from cl_lightning.reporting.study import StudyReport
from cl_lightning.reporting.tables import as_markdown
from cl_lightning.studies.conduct import Conductor, claimed
from cl_lightning.studies.executors import make_executor
from cl_lightning.studies.plan import cells_of, file_name
from cl_lightning.studies.spec import read_study

logger = logging.getLogger(__name__)


def study(given: Given) -> None:
    name, *overlays = given["config"]
    spec, out = read_study(name, given["executor"]), Path(given["out"]).expanduser().absolute()
    modules, executor = import_modules(given["import"]), make_executor(spec.executor, out)
    shared = [*(f"--config={x}" for x in overlays), *given["rest"]]
    cells = cells_of(spec, out, shared, given["only"] or (), modules)
    flags = [f"--import={x}" for x in modules] + ["--accept_changed_code"] * given[
        "accept_changed_code"
    ]
    conductor = Conductor(
        cells, executor, spec.path.stem, spec.metrics[0], flags, given["overwrite"]
    )
    conductor.check()
    if given["dry_run"]:
        _list_runs(conductor)
        return
    with claimed(out, given["overwrite"]):
        outcomes = conductor.run()
        failures = [f"{job.name} has failed: {x}" for job, x in conductor.failures.items()]
        report = StudyReport(
            spec.path.stem, outcomes, spec.metrics, spec.published, spec.notes, failures
        )
        write_files(out, report.files(file_name), overwrite=True)
    for line in report.warnings():
        logger.warning("%s", line)
    print(as_markdown(report.table(), []), end="")
    if failures:
        names = listing(job.name for job in conductor.failures)
        raise RunError(
            f"{len(failures)} run(s) failed: {names}. The same command tries them again."
        )


def _list_runs(conductor: Conductor) -> None:
    jobs, left = conductor.foreseen(), 0
    undecided = {
        x for y in conductor.cells if conductor.is_open(y) for x in y.finals(y.settings[0])
    }
    for job in jobs:
        done = job not in undecided and conductor.records.is_done(job)
        left += not done
        note = " (or with the setting that the search chooses)" * (job in undecided)
        print(f"{'done ' if done else 'to do'}  {job.name}{note}")
    print(f"{len(jobs)} runs, of which {left} are still to do. Their configs have no mistake.")
