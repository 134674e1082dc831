"""`cl-lightning study`."""

import logging
from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import RunError, listing
from cl_lightning.reporting.study import StudyReport
from cl_lightning.reporting.tables import as_markdown
from cl_lightning.studies.checks import Statuses
from cl_lightning.studies.executors import make_executor
from cl_lightning.studies.plan import cells_of, whole_table
from cl_lightning.studies.runner import StudyRunner, claimed
from cl_lightning.studies.spec import read_study
from cl_lightning.studies.tables import write_table

logger = logging.getLogger(__name__)

_WORDS = {"finished": "done ", "stale": "stale"}


def study(given: Given) -> None:
    name, *overlays = given["config"]
    spec, out = read_study(name, given["executor"]), Path(given["out"]).expanduser().absolute()
    modules, executor = import_modules(given["import"]), make_executor(spec.executor, out)
    shared = [*(f"--config={x}" for x in overlays), *given["rest"]]
    cells = cells_of(spec, out, shared, given["only"] or (), modules)
    flags = [f"--import={x}" for x in modules]
    if given["accept_changed_code"]:
        flags.append("--accept_changed_code")
    statuses = Statuses(given["accept_changed_code"])
    runner = StudyRunner(
        cells, executor, spec.path.stem, spec.metrics[0], statuses, flags, given["overwrite"]
    )
    if given["dry_run"]:
        runner.check()
        _list_runs(runner)
        return
    provisional = runner.provisional_jobs()
    runner.refuse_stale(job for job in runner.planned_jobs() if job not in provisional)
    runner.check()
    with claimed(out, given["overwrite"]):
        runner.run()
        outcomes = runner.outcomes(whole_table(spec, cells, out, shared, modules))
        failures = [f"{job.name} has failed: {x}" for job, x in runner.failures.items()]
        report = StudyReport(
            spec.path.stem, outcomes, spec.metrics, spec.published, spec.notes, failures
        )
        write_table(spec, report, out)
    for line in report.warnings():
        logger.warning("%s", line)
    print(as_markdown(report.table(), []), end="")
    if failures:
        names = listing(job.name for job in runner.failures)
        raise RunError(
            f"{len(failures)} run(s) failed: {names}. The same command tries them again."
        )


def _list_runs(runner: StudyRunner) -> None:
    provisional, left = runner.provisional_jobs(), 0
    statuses = runner.statuses.of(runner.planned_jobs())
    for job, status in statuses.items():
        if job in provisional:
            print(f"to do  {job.name} (or with the setting that the search chooses)")
        else:
            print(f"{_WORDS.get(status.kind, 'to do')}  {job.name}")
        if job in provisional or status.kind != "finished":
            left += 1
    print(f"{len(statuses)} runs, of which {left} are still to do. Their configs have no mistake.")
