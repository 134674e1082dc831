"""Forward passes and checks under a trainer's settings, for the commands that do not train."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from cl_lightning.backbone.linear import convolutions_in_tf32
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
from cl_lightning.trainer.passes import Passes
from cl_lightning.trainer.preparation import checked_splits, count_scored_copies, fit_to_data
from cl_lightning.trainer.process import this_rank
from cl_lightning.trainer.run_settings import FitArguments
from cl_lightning.trainer.store_filling import fill_store
from cl_lightning.trainer.trainer import StreamTrainer


class InferenceTrainer(StreamTrainer):
    """A trainer for `prepare`, `study` and `analyse`. It is no part of the public API."""

    def check(self, model: Method, data: TaskStreamDataModule, seed: int) -> None:
        """Refuse what `fit` would before it trains. The images are listed, but none is decoded."""
        self._check(model, data)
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
        arguments = FitArguments(
            model, data, parent=parent, accept_changed_code=accept_changed_code
        )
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
            root = data.settings.root
            stored_root = stored.settings["data"]["root"] if stored.settings else None
            if stream is None and stored_root and Path(stored_root) != root:
                raise UserError(f"The images to compare with {folder.path} are not in {root}.")
            self._settings.check_current(stored, folder.path, arguments, stream)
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
        with this_rank(self, RankInfo(), self._show_progress) as process:
            fit_to_data(model, pipeline)
            passes = self._passes(model.to(process.ranks.device), pipeline, process)
            with convolutions_in_tf32(passes.execution.tf32):
                yield passes

    def fill_store(self, model: Method, stream: TaskStream, pipeline: ImagePipeline) -> None:
        """Compute the frozen features that `fit` will ask for."""
        with self.inference_context(model, pipeline) as passes:
            if passes.execution.cache.store:
                fill_store(model, stream, passes, self._options)


def _check_scored_copies(stored: StoredInputs, folder: Path, stream: TaskStream) -> None:
    """Raise `StaleRun` for results that `fit` warns of, since no new run would give them."""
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
