"""Checks a study's configs before any run starts, and asks how each run folder stands to them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from lightning.pytorch.plugins.environments import LightningEnvironment

from cl_lightning.backbone.loading.names import load_backbone, loading_once
from cl_lightning.backbone.loading.published import PRESETS
from cl_lightning.config.fit_config import Components, FitConfig
from cl_lightning.core.errors import UserError, first_line, listing
from cl_lightning.data.sources.registry import LAYOUTS
from cl_lightning.runs.folder import RESULTS
from cl_lightning.runs.staleness import RunStatus
from cl_lightning.studies.plan import Job
from cl_lightning.trainer.inference_trainer import InferenceTrainer
from cl_lightning.trainer.tracking.quiet import quiet_lightning

logger = logging.getLogger(__name__)

_FAULTS_SHOWN = 10
#: A method needs some backbone to be built, also when only its settings are wanted.
_PLACEHOLDER_BACKBONE = "vit_tiny_patch16_224:random"


class Statuses:
    """What `fit` would find in each run's folder. No process is started to find out."""

    def __init__(self, accept_changed_code: bool) -> None:
        self._accept_changed_code = accept_changed_code
        self._known: dict[Job, RunStatus] = {}
        #: Which `results.json` each status is about.
        self._versions: dict[Job, tuple[int, int] | None] = {}
        #: By a backbone's name, why it cannot be loaded, or None if it can.
        self._load_errors: dict[str, str | None] = {}
        #: The backbones that finished runs have used, and that cannot be loaded.
        self._unchecked: set[str] = set()

    def of(self, jobs: Iterable[Job]) -> dict[Job, RunStatus]:
        """Return each run's status. A folder is looked at again if its results have changed.

        That happens when a run has outlived an earlier study, and ends during this one.
        """
        jobs, noted = list(jobs), set(self._unchecked)
        with loading_once(), _silent():
            for job in jobs:
                version = _version_of_results(job)
                if job not in self._known or self._versions[job] != version:
                    self._versions[job] = version
                    self._known[job] = self._look_at(job)
        for name in sorted(self._unchecked - noted):
            logger.warning(
                "Finished runs on '%s' are kept without a look at their weights: %s",
                *(name, self._load_errors[name]),
            )
        return {job: self._known[job] for job in jobs}

    def finished(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job, status in self.of(jobs).items() if status.kind == "finished"]

    def note_finished(self, job: Job) -> None:
        self._known[job] = RunStatus("finished")
        self._versions[job] = _version_of_results(job)

    def _look_at(self, job: Job) -> RunStatus:
        if not job.folder.exists():
            return RunStatus("missing")
        try:
            config = FitConfig(job.command_line())
            missing_backbone = self._replace_missing_inputs(config)
            components = config.instantiate()
            status = _cpu_trainer(components).status(
                components.method,
                components.data,
                config.settings.start_from,
                self._accept_changed_code,
                experiment=job.experiment,
                missing_weights=_recorded_names(missing_backbone),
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


def _cpu_trainer(components: Components) -> InferenceTrainer:
    """The machine that starts a study need not have its GPUs."""
    return components.make_trainer(
        InferenceTrainer,
        accelerator="cpu",
        devices=1,
        num_nodes=1,
        strategy="auto",
        logger=False,
        plugins=[LightningEnvironment()],
    )


def _version_of_results(job: Job) -> tuple[int, int] | None:
    try:
        status = (job.folder / RESULTS).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _recorded_names(backbone: str | None) -> set[str]:
    """Return what a run may have recorded for a backbone: presets resolved, and paths absolute."""
    if backbone is None:
        return set()
    name = PRESETS.get(backbone, backbone).removeprefix("hf-hub:")
    architecture, _, file = name.partition(":")
    as_file = f"{PRESETS.get(architecture, architecture)}:{Path(file).expanduser().absolute()}"
    return {backbone, name, as_file, str(Path(name).expanduser().resolve())}


def check_jobs(jobs: Iterable[Job]) -> None:
    """Build each distinct config, and name all mistakes at once. No image is opened."""
    faults = defaultdict(list)
    with loading_once(), _silent():
        for job in {x.arguments: x for x in jobs}.values():
            try:
                config = FitConfig(job.command_line())
                components = config.instantiate()
                trainer = _cpu_trainer(components)
                if config.settings.trainer.fast_dev_run:
                    raise UserError("trainer.fast_dev_run keeps no results. Use --dry_run.")
                trainer.check(components.method, components.data, job.seed)
            except UserError as error:
                faults[str(error)].append(job.experiment)
    if faults:
        refuse([f"{listing(dict.fromkeys(names), 4)}: {x}" for x, names in faults.items()])


def refuse(faults: Sequence[str], start: str = "No run was started.", end: str = "") -> NoReturn:
    """Stop a study with the first few of its faults, each on a line of its own."""
    lines = [start, *faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"And {len(faults) - _FAULTS_SHOWN} more.")
    raise UserError("\n".join([*lines, end]).strip())


@contextmanager
def _silent() -> Iterator[None]:
    """Leave the notes and the warnings to each run's own log."""
    logging.disable(logging.WARNING)
    try:
        with quiet_lightning():
            yield
    finally:
        logging.disable(logging.NOTSET)
