"""Runs a study: all trials first, then each cell's best setting with every seed."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from cl_lightning.core.errors import UserError
from cl_lightning.reporting.files import refuse_taken
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.runs import is_better, read_run
from cl_lightning.reporting.study import Outcome
from cl_lightning.studies.checks import Records, check_jobs
from cl_lightning.studies.executors import Executor, Launch
from cl_lightning.studies.plan import Cell, Job, Setting
from cl_lightning.studies.spec import as_text

logger = logging.getLogger(__name__)

#: Says that a folder's tables are a study's, and so may be rewritten.
_MARK = ".study"


@dataclass
class Conductor:
    """A study in progress.

    Attributes:
        group: The W&B group of all runs.
        metric: What decides the search.
        flags: Further flags of `fit`, which change no result.
        failures: Why each failed run has failed.
    """

    cells: Sequence[Cell]
    executor: Executor
    group: str
    metric: str
    flags: Sequence[str] = ()
    overwrite: bool = False
    failures: dict[Job, str] = field(default_factory=dict)
    records: Records = field(default_factory=Records)

    def foreseen(self) -> list[Job]:
        """Return all runs. Where a search has yet to choose, its first setting stands in."""
        trials = [job for cell in self.cells for job in cell.trials()]
        return trials + [x for cell in self.cells for x in cell.finals(self._foreseen(cell))]

    def is_open(self, cell: Cell) -> bool:
        """Tell whether a cell's search has yet to choose."""
        return not all(map(self.records.is_done, cell.trials()))

    def check(self) -> None:
        """Refuse the study if a run that is still to do could not start."""
        check_jobs(job for job in self.foreseen() if not self.records.is_done(job))

    def run(self) -> list[Outcome]:
        """Do what is left. No run opens a test image before every search has chosen."""
        self._run([job for cell in self.cells for job in cell.trials()])
        scores = [self._scores(cell) for cell in self.cells]
        chosen = [self._best(*pair) for pair in zip(self.cells, scores, strict=True)]
        finals = [[] if x is None else y.finals(x) for x, y in zip(chosen, self.cells, strict=True)]
        self._run([job for jobs in finals for job in jobs])
        return [
            Outcome(
                cell.experiment,
                cell.data,
                len(cell.seeds),
                Group([read_run(x.folder) for x in jobs if x not in self.failures]),
                _as_texts(setting or {}),
                list(zip(map(_as_texts, cell.settings), tried, strict=False)),
            )
            for cell, jobs, setting, tried in zip(self.cells, finals, chosen, scores, strict=True)
        ]

    def _foreseen(self, cell: Cell) -> Setting:
        best = None if self.is_open(cell) else self._best(cell, self._scores(cell))
        return best or cell.settings[0]

    def _scores(self, cell: Cell) -> list[float | None]:
        """Return each trial's figure. One that has none counts as failed."""
        scores = []
        for job in cell.trials():
            score = None if job in self.failures else read_run(job.folder).figures.get(self.metric)
            if score is None:
                self.failures.setdefault(job, f"It has no {self.metric} by which to choose.")
            scores.append(score)
        return scores

    def _best(self, cell: Cell, scores: Sequence[float | None]) -> Setting | None:
        """Return the winner, the earliest among equals, or None if all trials have failed."""
        best = None
        for index, score in enumerate(scores):
            if score is not None and (best is None or is_better(self.metric, score, best[1])):
                best = index, score
        return cell.settings[best[0]] if best else None if scores else cell.settings[0]

    def _run(self, jobs: Sequence[Job]) -> None:
        if not (left := [job for job in jobs if not self.records.is_done(job)]):
            return
        kind = "trial(s) on validation images" if left[0].is_trial else "run(s)"
        logger.info(
            "%d of %d %s to do. Their logs are in %s.",
            len(left),
            len(jobs),
            kind,
            left[0].log.parent,
        )
        launches = []
        for job in left:
            job.log.parent.mkdir(parents=True, exist_ok=True)
            self.records.prepare(job)
            wandb = {
                "WANDB_RUN_GROUP": self.group,
                "WANDB_JOB_TYPE": "search" if job.is_trial else "final",
            }
            launches.append(
                Launch([*job.command_line(), *self.flags], job.log, wandb, self.overwrite)
            )
        for count, (index, status) in enumerate(self.executor(launches), start=1):
            job = left[index]
            if status:
                self.failures[job] = f"{_cause(job.log, status)} See {job.log}."
                logger.warning(
                    "%d/%d %s has failed: %s", count, len(left), job.name, self.failures[job]
                )
            else:
                self.records.note_done(job)
                logger.info("%d/%d %s is done.", count, len(left), job.name)


@contextmanager
def claimed(out: Path, overwrite: bool) -> Iterator[None]:
    """Create a study's folder, and keep a second study out of it."""
    if not (overwrite or (out / _MARK).exists()):
        refuse_taken(out, ["index.html", "table.csv", "table.tex"])
    lock = FileLock(out / ".lock")
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / _MARK).touch()
        lock.acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another study is using {out}. Wait for it to end.") from error
    except NotImplementedError:
        logger.warning("%s cannot be locked; do not start a second study in it.", out)
    except OSError as error:
        raise UserError(f"Cannot use {out} for a study: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _as_texts(setting: Setting) -> dict[str, str]:
    return {key: as_text(value) for key, value in setting.items()}


def _cause(log: Path, status: int) -> str:
    """Return the last words of a run."""
    if status < 0:
        return f"It was ended by signal {-status}."
    text = log.read_text(errors="replace")[-4000:].strip() if log.exists() else ""
    start = max(text.rfind("\nerror: "), text.rfind("\nTraceback"))
    last = text.rpartition("\n")[2] if text.startswith("\nTraceback", start) else text[start + 1 :]
    return re.sub(r"\s+", " ", last.removeprefix("error: "))[:600] or "It has left no log."
