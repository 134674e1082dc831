"""Forward passes and checks under a trainer's settings, for the commands that do not train."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from cl_lightning.core.errors import MissingData, StaleRun, UserError
from cl_lightning.core.seeding import run_seed
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.loading import RankInfo
from cl_lightning.data.pipeline import ImagePipeline
from cl_lightning.data.settings import StreamSettings
from cl_lightning.data.streams.building import build_stream
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.checkpoint import read_checkpoint, read_last
from cl_lightning.runs.folder import LAST, RESULTS, RunFolder
from cl_lightning.runs.results import read_results, read_results_of
from cl_lightning.runs.staleness import RunStatus, StoredInputs, check_same_experiment
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.launch.signals import StopRequest
from cl_lightning.trainer.novelty import novelty_images
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.passes import Passes
from cl_lightning.trainer.preparation import checked_splits, count_scored_copies, fit_to_data
from cl_lightning.trainer.tracking import hardware
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.trainer import StreamTrainer

logger = logging.getLogger(__name__)


class InferenceTrainer(StreamTrainer):
    """A trainer for `prepare`, `study` and `analyse`. It is no part of the public API."""

    def check(self, model: Method, data: TaskStreamDataModule, seed: int) -> None:
        """Refuse what `fit` would before it trains. The images are listed, but none is decoded."""
        model.check(data.settings.scenario)
        self._options.check(model)
        fit_to_data(model, data.pipeline)
        stream = build_stream(data.settings, seed, decode=False)
        splits = checked_splits(model, stream, validates=self._options.validates)
        self._readouts.check(model, [split.task for split in splits])

    def status(
        self,
        model: Method,
        data: TaskStreamDataModule,
        start_from: str | Path | None = None,
        accept_changed_code: bool = False,
        *,
        experiment: str | None = None,
        missing_weights: Collection[str] = (),
    ) -> RunStatus:
        """Say what `fit` would find in the run folder. Nothing is locked or written.

        A finished run stands if its own images or weights are gone. For the latter, the model's
        backbone is only a stand-in, and `missing_weights` holds the names that a run would record
        for the command's. Other inputs that are missing, and a damaged `last.ckpt`, are a
        `UserError`.
        """
        assert self._folder is not None, "The trainer needs a default_root_dir."
        folder = RunFolder(self._folder.absolute())
        parent = None if start_from is None else Path(start_from).expanduser().absolute()
        if folder.is_half_replaced:
            return RunStatus("unfinished")

        stream_if_present = cache(lambda: _stream_if_present(data.settings))

        def check(stored: StoredInputs) -> TaskStream | None:
            if missing_weights:
                if stored.weights and stored.weights["name"] not in missing_weights:
                    raise UserError(f"The weights to compare with {folder.path} are missing.")
                stored = replace(stored, weights=None)
            # Results without settings have no hash of their images' content either.
            stream = None if stored.settings is None else stream_if_present()
            # Results do not say where their images lay, since they travel between machines.
            root, stored_root = (
                data.settings.root,
                stored.settings and stored.settings["data"]["root"],
            )
            if stream is None and stored_root and Path(stored_root) != root:
                raise UserError(f"The images to compare with {folder.path} are not in {root}.")
            self._check_current(
                stored, folder.path, model, data, stream, parent, accept_changed_code
            )
            return stream

        with suppress(UserError):  # It is missing or damaged, or was begun by another command.
            check(StoredInputs.of_checkpoint(read_checkpoint(folder.replacement.path / LAST)))
            return RunStatus("unfinished")
        checkpoint, results_file = read_last(folder), folder.path / RESULTS
        if checkpoint is not None:
            stored = StoredInputs.of_checkpoint(checkpoint)
            results = read_results_of(checkpoint, results_file)
        elif results_file.exists():
            results = read_results(results_file)
            stored = StoredInputs.of_results(results)
        else:
            return RunStatus("missing")
        try:
            stream = check(stored)
            if results and checkpoint is None:
                check_same_experiment(results, folder.path, experiment)
            if results and results["finished"] and stream and not stored.split_by_content:
                _check_scored_copies(stored, folder.path, stream)
        except StaleRun as error:
            return RunStatus("stale", [str(error)])
        return RunStatus("finished" if results and results["finished"] else "unfinished")

    @contextmanager
    def inference_context(self, model: Method, pipeline: ImagePipeline) -> Iterator[Passes]:
        """Set up the device, precision and cache for forward passes outside `fit`."""
        with ExitStack() as exits:
            display = ProgressDisplay(self._show_progress)
            exits.enter_context(display.shown())
            fit_to_data(model, pipeline)
            ranks = Ranks(RankInfo(), self.strategy.root_device, StopRequest())
            yield self._passes(model.to(ranks.device), pipeline, ranks, display, exits)

    def fill_store(self, model: Method, stream: TaskStream, pipeline: ImagePipeline) -> None:
        """Compute the frozen features that `fit` will ask for."""
        with self.inference_context(model, pipeline) as passes:
            if passes.execution.cache.store:
                _fill_store(model, stream, passes, self._options)


def _check_scored_copies(stored: StoredInputs, folder: Path, stream: TaskStream) -> None:
    """Raise `StaleRun` for figures that `fit` warns of, since no new run would give them."""
    stream = stored.cut_stream(stream)
    splits = stream.splits(stored.earlier_tasks)
    count = count_scored_copies(splits, stream.seen.with_splits(splits))
    if count:
        raise StaleRun(
            f"{folder} holds a run that has held out {count} copies of its training images."
        )


def _stream_if_present(settings: StreamSettings) -> TaskStream | None:
    if settings.root_is_gone:
        return None
    try:
        return build_stream(settings, run_seed())
    except MissingData:
        return None


@torch.no_grad()
def _fill_store(method: Method, stream: TaskStream, passes: Passes, options: Options) -> None:
    """Pass the images in the precision in which the run will, if it reads plain features."""
    data, backbone, execution = passes.data, method.backbone, passes.execution
    splits = stream.splits(method.tasks)
    trial = deepcopy(method)
    trial.begin_task(first := splits[0].task)
    stages = [x for x in trial.stages_to_run(first).values() if x.data == "task"]
    if stages and not any(x.queries for x in stages):
        logger.info("No feature is computed: %s trains its own.", type(method).__name__)
        return
    trained = sum(len(x.train) * max(method.planned_epochs(x.task), 1) for x in splits)
    if hardware.hours_beyond_reason(backbone, trained):
        logger.info("No feature is computed: this run is one for a GPU, which has its own.")
        return
    logger.info("Computing frozen features. If this is stopped, fit computes the rest.")
    for split in splits:
        label, seen_whole = (
            f"features of {split.task.name}",
            options.query_once or not data.augments,
        )
        if not stages or seen_whole:
            with execution.autocast() if stages else nullcontext():
                for _, batch in passes.batches([split.train], label):
                    backbone(batch.inputs)
        if stages and options.novelty:
            for _, batch in passes.batches([novelty_images(split)], label):
                backbone(batch.inputs)
        with execution.autocast():
            for _, batch in passes.batches([split.evaluation], label):
                backbone(batch.inputs)
    hardware.report_store(execution.cache)
