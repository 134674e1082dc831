"""Asks how each run folder stands to a study: finished, unfinished, stale or missing."""

import logging
from collections.abc import Iterable
from pathlib import Path

from cl_lightning.backbone.loading.names import load_backbone, loading_once, recorded_names
from cl_lightning.config.fit_config import FitConfig
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.data.sources.registry import LAYOUTS
from cl_lightning.runs.folder import RESULTS
from cl_lightning.runs.staleness import RunStatus
from cl_lightning.studies.checks import cpu_trainer, silenced
from cl_lightning.studies.plan import StudyJob

logger = logging.getLogger(__name__)

#: A method needs some backbone to be built, also when only its settings are wanted.
_PLACEHOLDER_BACKBONE = "vit_tiny_patch16_224:random"


class Statuses:
    """What `fit` would find in each run's folder. No process is started to find out."""

    def __init__(self, accept_changed_code: bool) -> None:
        self._accept_changed_code = accept_changed_code
        self._known: dict[StudyJob, RunStatus] = {}
        #: Which `results.json` each status is about.
        self._versions: dict[StudyJob, tuple[int, int] | None] = {}
        #: By a backbone's name, why it cannot be loaded, or None if it can.
        self._load_errors: dict[str, str | None] = {}
        #: The backbones that finished runs have used, and that cannot be loaded.
        self._unchecked: set[str] = set()

    def of(self, jobs: Iterable[StudyJob]) -> dict[StudyJob, RunStatus]:
        """Return each run's status. A folder is looked at again if its results have changed.

        That happens when a run has outlived an earlier study, and ends during this one.
        """
        jobs = list(jobs)
        warned_of = set(self._unchecked)
        with loading_once(), silenced():
            for job in jobs:
                version = _version_of_results(job)
                if job not in self._known or self._versions[job] != version:
                    self._versions[job] = version
                    self._known[job] = self._look_at(job)
        for name in sorted(self._unchecked - warned_of):
            logger.warning(
                "Finished runs on '%s' are kept without a look at their weights: %s",
                name,
                self._load_errors[name],
            )
        return {job: self._known[job] for job in jobs}

    def finished(self, jobs: Iterable[StudyJob]) -> list[StudyJob]:
        return [job for job, status in self.of(jobs).items() if status.kind == "finished"]

    def note_finished(self, job: StudyJob) -> None:
        self._known[job] = RunStatus("finished")
        self._versions[job] = _version_of_results(job)

    def _look_at(self, job: StudyJob) -> RunStatus:
        if not job.folder.exists():
            return RunStatus("missing")
        try:
            config = FitConfig(job.command_line())
            missing_backbone = self._replace_missing_inputs(config)
            components = config.instantiate()
            status = cpu_trainer(components).status(
                components.method,
                components.data,
                config.settings.start_from,
                self._accept_changed_code,
                experiment=job.experiment,
                missing_weights=recorded_names(missing_backbone) if missing_backbone else (),
            )
        except UserError:
            # A mistake or a damaged file is no reason to replace a run. `fit` will name it.
            return RunStatus("unfinished")
        if missing_backbone and status.kind == "finished":
            self._unchecked.add(missing_backbone)
        return status

    def _replace_missing_inputs(self, config: FitConfig) -> str | None:
        """Let a run be built without its weights and images, as for a table from another machine.

        Returns the backbone's name if that cannot be loaded.
        """
        settings = config.settings
        if settings.data.root is None and settings.data.source in tuple(LAYOUTS):
            settings.data.root = Path(settings.trainer.default_root_dir, "images that are gone")
        backbone = settings.get("model.init_args.backbone")
        if not isinstance(backbone, str) or self._can_load(backbone):
            return None
        settings.model.init_args.backbone = _PLACEHOLDER_BACKBONE
        return backbone

    def _can_load(self, backbone: str) -> bool:
        if backbone not in self._load_errors:
            try:
                load_backbone(backbone)
                self._load_errors[backbone] = None
            except UserError as error:
                self._load_errors[backbone] = first_line(error)
        return self._load_errors[backbone] is None


def _version_of_results(job: StudyJob) -> tuple[int, int] | None:
    try:
        status = (job.folder / RESULTS).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
