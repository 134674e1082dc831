"""The stream trainer: launches the ranks, prepares a run, and lends it Lightning's fit."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import Precision
from lightning.pytorch.profilers import PassThroughProfiler, Profiler
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.linear import tensor_float_32
from cl_lightning.core.configured import describe
from cl_lightning.core.errors import StaleRun, UserError
from cl_lightning.core.seeding import run_seed
from cl_lightning.core.store import DEFAULT_MEGABYTES
from cl_lightning.core.task import Batch
from cl_lightning.core.tracking import Track
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.loading import ImageLoader, RankInfo, SampledLoader
from cl_lightning.data.pipeline import ImagePipeline
from cl_lightning.data.sources.layout_checks import refuse_run_among_images
from cl_lightning.data.streams.building import build_stream
from cl_lightning.data.streams.cutting import TaskSplit, samples_of
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import AccuracyMatrix
from cl_lightning.readouts.base import Readout
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.runs.config import run_config
from cl_lightning.runs.folder import RESULTS, KeptCheckpoints, RunFolder
from cl_lightning.runs.results import read_results
from cl_lightning.runs.run import checkpoint_path
from cl_lightning.runs.staleness import StoredInputs, check_current
from cl_lightning.runs.user_code import code_hashes
from cl_lightning.trainer import internals
from cl_lightning.trainer.decoded_sets import DecodedSets
from cl_lightning.trainer.launch import cluster
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.launch.signals import StopRequest
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.passes import Passes, evaluating
from cl_lightning.trainer.precision import (
    FLOAT32,
    FrozenPrecision,
    PrecisionRequest,
    plugin_for,
    resolve_frozen_precision,
)
from cl_lightning.trainer.preparation import Preparation, fit_to_data
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.recorder import Recorder
from cl_lightning.trainer.refusals import refuse_options, refuse_setup
from cl_lightning.trainer.stage_driver import StageDriver
from cl_lightning.trainer.stream_run import StreamRun
from cl_lightning.trainer.tracking.announcement import announce
from cl_lightning.trainer.tracking.hardware import report_store
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.tracking.quiet import quiet_lightning
from cl_lightning.trainer.tracking.wandb_run import sweep_trial
from cl_lightning.trainer.user_callbacks import UserCallbacks

log = logging.getLogger(__name__)

Images = TypeVar("Images")
Result = TypeVar("Result")


class StreamTrainer(Trainer):
    """Trains a method on a stream of tasks, with one Lightning fit for each stage.

    Args:
        default_root_dir: The run folder. If null, runs/EXPERIMENT-seedN.
        logger: True logs to Weights & Biases, and false to metrics.csv alone. Other loggers take
            the place of Weights & Biases.
        enable_progress_bar: Show progress on stderr.
        enable_model_summary: Print Lightning's table of modules before each stage.
        evaluate_every_n_tasks: Evaluate only after every n-th task, and after the last. The other
            rows of the accuracy matrix stay null.
        stability_gap_every_n_steps: Log the old tasks' accuracy this often while a new one trains.
        class_distances: Log the distances within and between classes after each task.
        fast_dev_run: Run two tasks with this many batches in each pass, and keep nothing.
        wandb_artifact: Upload the final checkpoint to Weights & Biases.
        cache_megabytes: The memory, in each process, for what would be computed again: half for
            features, and half for decoded evaluation images.
        compile: Run the blocks of a training step through `torch.compile`: true, or the name of a
            backend. If null, a long run on a CUDA device compiles the blocks that it leaves plain.
        sync_every_n_steps: Read the loss and look for signals only this often, so that a GPU need
            not be waited for in between. If null, 10 on a CUDA device and 1 elsewhere.
        diagnostics: Measure the routing after each task. With null, a method for which that can
            double an evaluation does so after the last task only.
        prefer_bf16: If `precision` is not set, use bf16-mixed on a CPU that has it natively, as is
            the default on such a GPU.
        query_once: Take each training image's query from its unaugmented form, once. This changes
            the results.
        keep_patches: The share of an image's patches that a training pass sees in all epochs but
            a stage's last. Below 1, this changes the results.
        tf32: Let the backbone's float32 products use TF32. If null, they do on a card that has it,
            unless `precision` is 32-true.
        readouts: Further classifiers by name, which are fitted on the method's features and scored
            beside its own head. Null leaves one out.
        frozen_precision: The type in which the backbone's frozen layers multiply: bf16, int8, or
            auto for the best that the device has. This changes the results.
        store_megabytes: The disk space for the backbone's own features, which all runs share.
            With 0, they are not stored.
        novelty: Learn to tell images of no known class, from a frozen pass over up to 32 images of
            each class. No accuracy depends on it.
        keep_checkpoints: Which tasks' checkpoints stay beside last.ckpt: so many of the latest, or
            all. With auto, those of the first 20 tasks and of the latest. If null, as the run
            began, and auto for a new one. A change deletes none that has been kept.
    """

    callbacks: list[Callback]
    profiler: Profiler

    def __init__(
        self,
        *,
        default_root_dir: str | Path | None = None,
        logger: bool | Logger | list[Logger] = True,
        enable_progress_bar: bool = True,
        enable_model_summary: bool = False,
        evaluate_every_n_tasks: int = 1,
        stability_gap_every_n_steps: int | None = None,
        class_distances: bool = False,
        fast_dev_run: bool | int = False,
        wandb_artifact: bool = False,
        cache_megabytes: int = 1024,
        compile: bool | str | None = None,
        sync_every_n_steps: int | None = None,
        diagnostics: bool | None = None,
        prefer_bf16: bool = False,
        query_once: bool = False,
        keep_patches: float = 1.0,
        tf32: bool | None = None,
        readouts: dict[str, Readout | None] | None = None,
        frozen_precision: FrozenPrecision | None = None,
        store_megabytes: int = DEFAULT_MEGABYTES,
        novelty: bool = True,
        keep_checkpoints: KeptCheckpoints | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_options(kwargs)
        self._latest_metrics: dict[str, float] = {}
        self._readouts = ReadoutCollection(readouts)
        self._options = Options(
            evaluate_every_n_tasks=evaluate_every_n_tasks,
            stability_gap_every_n_steps=stability_gap_every_n_steps,
            class_distances=class_distances,
            fast_dev_run=int(fast_dev_run),
            wandb_artifact=wandb_artifact,
            cache_megabytes=cache_megabytes,
            compile=compile,
            sync_every_n_steps=sync_every_n_steps,
            diagnostics=diagnostics,
            query_once=query_once,
            keep_patches=keep_patches,
            frozen_precision=frozen_precision,
            store_megabytes=store_megabytes,
            novelty=novelty,
            keep_checkpoints=keep_checkpoints,
            validates=kwargs.get("limit_val_batches") != 0,
        )
        with quiet_lightning():
            super().__init__(
                default_root_dir=default_root_dir,
                logger=False,
                enable_progress_bar=False,
                enable_checkpointing=False,
                enable_model_summary=enable_model_summary,
                enable_autolog_hparams=False,
                use_distributed_sampler=False,
                **kwargs,
            )
        refuse_setup(self)
        given = kwargs.get("precision") is not None or type(self.precision_plugin) is not Precision
        self._requested_precision = PrecisionRequest(
            self.precision if given else None, tf32, prefer_bf16
        )
        self._asks_float16 = str(kwargs.get("precision")) in ("16", "16-mixed")
        internals.keep_signal_handlers(self)
        if isinstance(self.strategy, DDPStrategy):
            internals.tune_ddp(self.strategy)

        self._folder = None if default_root_dir is None else Path(default_root_dir).expanduser()
        self._wanted_loggers = _loggers(False if fast_dev_run else logger)
        self._show_progress = enable_progress_bar
        if fast_dev_run:
            self.limit_train_batches = int(fast_dev_run)

    @property
    def callback_metrics(self) -> dict[str, Tensor]:
        """The latest value of everything that has been logged, by its name in metrics.csv."""
        latest = {name: torch.tensor(float(value)) for name, value in self._latest_metrics.items()}
        return latest | super().callback_metrics

    def fit(  # type: ignore[override]
        self,
        model: Method,
        datamodule: TaskStreamDataModule,
        *,
        experiment: str | None = None,
        trainer_config: Mapping[str, Any] | None = None,
        start_from: str | Path | None = None,
        overwrite: bool = False,
        accept_changed_code: bool = False,
    ) -> dict[str, Any]:
        """Learn the stream, or resume it from the run folder. Return what `results.json` holds.

        If the model has learned tasks already, the stream's tasks follow them.

        Args:
            model: The method.
            datamodule: The stream.
            experiment: Names the default run folder and the W&B group. By default, the method.
            trainer_config: This trainer's arguments as plain data, for `config.yaml`.
            start_from: A run, or a task's checkpoint, whose state the model takes first. Its
                results carry over, and its tasks are evaluated if their images are still there.
            overwrite: Replace a run that the folder holds, once the new one is finished. A job that
                SLURM has requeued resumes.
            accept_changed_code: Go on with a run although your own modules have been edited.
        """
        name = experiment or type(model).__name__.lower()
        parent = None if start_from is None else Path(start_from).expanduser().absolute()
        overwrite = overwrite and not int(os.environ.get("SLURM_RESTART_COUNT") or 0)
        own = name, trainer_config or {}, parent, overwrite, accept_changed_code

        def list_images(track: Track) -> TaskStream:
            return build_stream(datamodule.settings, run_seed(), track=track)

        work = partial(self._fit_stream, model, datamodule, *own)
        return self._launch(model, datamodule, list_images, work)

    def test(  # type: ignore[override]
        self, model: Method, datamodule: TaskStreamDataModule
    ) -> dict[str, Any]:
        """Evaluate a trained method on the stream that it learned. Nothing is written."""
        if not model.tasks:
            raise UserError("This model has not learned any task yet.")

        def list_images(track: Track) -> list[TaskSplit]:
            fit_to_data(model, datamodule.pipeline)
            return datamodule.scored_splits(model.image_record, track)

        work = partial(self._test_stream, model, datamodule)
        return self._launch(model, datamodule, list_images, work)

    def _launch(
        self,
        model: Method,
        data: TaskStreamDataModule,
        list_images: Callable[[Track], Images],
        work: Callable[[Images, Passes, ExitStack], Result],
    ) -> Result:
        """Start the ranks, list the images on each, and do `work` with them."""
        if not isinstance(data, TaskStreamDataModule):
            raise UserError(
                f"StreamTrainer takes a TaskStreamDataModule, not a {type(data).__name__}. Give "
                "it a torch Dataset as TaskStreamDataModule(dataset, num_tasks=...)."
            )
        model.check(data.settings.scenario)
        self._options.check(model)
        cluster.check_allocation(self)

        def on_each_rank() -> Result:
            with cluster.naming_lost_processes(), ExitStack() as exits:
                stop = StopRequest()
                self.strategy.connect(model)
                self.strategy.setup_environment()
                rank_info = RankInfo(self.global_rank, self.world_size)
                ranks = Ranks(rank_info, self.strategy.root_device, stop)
                exits.callback(ranks.close)
                display = ProgressDisplay(self._show_progress and ranks.is_first)
                exits.enter_context(display.shown())
                images = ranks.local(partial(list_images, display.track))
                exits.enter_context(stop.listening())
                passes = self._passes(model, data.pipeline, ranks, display, exits)
                with cluster.requeueing(self, ranks):
                    return work(images, passes, exits)

        with quiet_lightning():
            launcher = self.strategy.launcher
            return launcher.launch(on_each_rank, trainer=self) if launcher else on_each_rank()

    def _passes(
        self,
        model: Method,
        pipeline: ImagePipeline,
        ranks: Ranks,
        display: ProgressDisplay,
        exits: ExitStack,
    ) -> Passes:
        execution = self._options.execution(lambda: self.precision_plugin.forward_context())
        exits.enter_context(execution.running(model.backbone))
        self._set_precision(execution, began_with={})
        most = self._options.fast_dev_run or None
        pipeline = pipeline.resolve_decoding(model.reduced_decoding)
        return Passes(model.backbone, pipeline, ranks, display, execution, most)

    def _set_precision(self, execution: Execution, began_with: Mapping[str, Any]) -> None:
        device = self.strategy.root_device
        precision, execution.tf32 = self._requested_precision.resolve(device, began_with)
        frozen = self._options.frozen_precision
        execution.frozen_precision = resolve_frozen_precision(frozen, device, began_with)
        if precision != self.precision:
            self.strategy.precision_plugin = plugin_for(precision, device)

    def _fit_stream(
        self,
        model: Method,
        data: TaskStreamDataModule,
        experiment: str,
        trainer_config: Mapping[str, Any],
        parent: Path | None,
        overwrite: bool,
        accept_changed_code: bool,
        stream: TaskStream,
        passes: Passes,
        exits: ExitStack,
    ) -> dict[str, Any]:
        passes = replace(passes, decoded=DecodedSets(self._options.half_of_the_cache))
        ranks, readouts = passes.ranks, self._readouts
        folder = (self._folder or _default_folder(experiment)).absolute()
        if passes.max_batches:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        ranks.first(partial(refuse_run_among_images, folder, samples_of(stream.tasks)))
        recorder = Recorder(folder, self._wanted_loggers, exits)
        if parent:
            ranks.first(partial(_refuse_own_parent, recorder.home, parent))

        def check(found: Checkpoint) -> None:
            stored = StoredInputs.of_checkpoint(found)
            self._check_current(stored, folder, model, data, stream, parent, accept_changed_code)

        checkpoint = _checkpoint_to_resume(recorder, ranks, check, overwrite)
        began_with = checkpoint["config"] if checkpoint else {"trainer": {}, "data": {}}
        self._set_precision(passes.execution, began_with["trainer"])
        pipeline = data.pipeline.resolve_augmentation(ranks.device, began_with["data"])
        own = self._own_settings(passes.execution.tf32, passes.execution.frozen_precision)
        config = run_config(self, model, _arguments_in_use(data, pipeline), own)

        max_tasks = 2 if passes.max_batches else None
        start = Preparation(model, readouts, stream, pipeline, ranks, config, max_tasks)
        if checkpoint:
            state = start.resume(checkpoint, self)
        else:
            state = start.start_from(parent) if parent else start.start_afresh()
        if self._options.keep_checkpoints is not None:
            state.keep_from_now_on(self._options.keep_checkpoints)
        code_before = state.code
        state.code = ranks.first(partial(self._code_hashes, model, data, config))
        passes = replace(passes, data=pipeline.resolve_decoding(model.reduced_decoding))
        stream, splits, earlier_splits, partial_splits = start.splits(
            state, self._options.validates
        )
        internals.set_global_step(self, state.global_step)
        model.to(ranks.device).set_stage(None)
        model.trainer = self
        readouts.to(ranks.device)
        callbacks = UserCallbacks(self, model, ranks, self._latest_metrics, recorder.log)
        if checkpoint:
            callbacks.restore(checkpoint)
        run = StreamRun(
            trainer=self,
            method=model,
            readouts=readouts,
            stream=stream,
            splits=splits,
            earlier_splits=earlier_splits,
            partial_splits=partial_splits,
            state=state,
            config=config,
            experiment=experiment,
            passes=passes,
            recorder=recorder,
            callbacks=callbacks,
            fit=partial(self._fit_stage, model),
            options=self._options,
            optimizer_state=checkpoint["training_state"]["optimizer"] if checkpoint else None,
        )
        if state.finished and checkpoint:
            log.info("%s is finished already.", folder)
            if accept_changed_code and state.code != code_before:
                run.saver.save()
            ranks.first(partial(run.publish_again, checkpoint))
            ranks.first(recorder.finish)
            return ranks.first(partial(read_results, folder / RESULTS))
        state.experiment, state.uses_wandb = experiment, recorder.uses_wandb
        if splits:
            announce(run, folder, resumed=checkpoint is not None)
        else:
            root = stream.settings.root
            log.warning("%s holds no new image, so %s gets the model as it is.", root, folder)
            run.measure_as_it_is()
        if not checkpoint:
            ranks.first(recorder.begin)
            run.saver.save()
        if not (isinstance(self.profiler, PassThroughProfiler) or self.profiler.filename):
            # Lightning would log each stage's report as a note, and those are not shown.
            self.profiler.dirpath, self.profiler.filename = folder, "profile"
        full: dict[str, Any] = {
            "experiment": experiment,
            **({"start_from": str(parent)} if parent else {}),
            **config,
            "trainer": config["trainer"] | _without_frozen_precision(trainer_config) | own,
        }
        if not state.uses_wandb:
            full["trainer"].setdefault("logger", False)
        ranks.first(partial(recorder.start, state, full, experiment))
        self.loggers = recorder.loggers
        if self._options.compile is None and not passes.max_batches:
            steps = run.images_left() // pipeline.batch_size
            passes.execution.compiler.start_if_it_pays(model.backbone, steps)
        with callbacks.fitting(checkpoint):
            run.walk()
        report_store(passes.execution.cache)
        ranks.first(recorder.finish)
        if self._options.wandb_artifact:
            recorder.upload_checkpoint()
        return ranks.first(partial(read_results, folder / RESULTS))

    def _own_settings(self, tf32: bool, frozen_precision: FrozenPrecision | None) -> dict[str, Any]:
        """Return those of this class's settings that are in use and decide the results."""
        in_use = {"tf32": tf32, "readouts": describe(self._readouts)}
        own = {name: value for name, value in in_use.items() if value}
        return own | self._options.shortcuts(frozen_precision)

    def _code_hashes(
        self, model: Method, data: TaskStreamDataModule, config: Mapping[str, Any]
    ) -> dict[str, str]:
        return code_hashes(
            config, [*model.modules(), *self._readouts.values(), data.settings.source]
        )

    def _check_current(
        self,
        stored: StoredInputs,
        folder: Path,
        model: Method,
        data: TaskStreamDataModule,
        stream: TaskStream | None,
        parent: Path | None,
        accept_changed_code: bool,
    ) -> None:
        """Raise `StaleRun` unless `fit` would give a stored run. Nothing is changed.

        What the command leaves to the device counts as the run had it, so any machine can ask.
        """
        began_with = stored.settings or {"trainer": {}, "data": {}}
        device = self.strategy.root_device
        pipeline = data.pipeline.resolve_augmentation(device, began_with["data"])
        precision, tf32 = self._requested_precision.resolve(device, began_with["trainer"])
        if self._asks_float16 and began_with["trainer"].get("precision") == "16-mixed":
            precision = "16-mixed"  # On a CPU, Lightning has turned it into bf16-mixed.
        frozen_precision = self._options.frozen_precision
        if frozen_precision == "auto":
            frozen_precision = began_with["trainer"].get("frozen_precision")
        own = {"precision": precision} | self._own_settings(tf32, frozen_precision)
        config = run_config(self, model, _arguments_in_use(data, pipeline), own)
        check_current(
            stored,
            folder,
            config=config,
            method=model,
            stream=stream,
            code={} if accept_changed_code else self._code_hashes(model, data, config),
            parent=parent,
        )

    def _fit_stage(
        self, model: Method, loader: Iterable[Batch], epochs: int, driver: StageDriver
    ) -> None:
        own, accumulation = self.callbacks, self.accumulate_grad_batches
        if model.stage and (recipe := model.stage.recipe) and recipe.accumulate_grad_batches:
            self.accumulate_grad_batches = recipe.accumulate_grad_batches
        elif isinstance(loader, SampledLoader):
            # Accumulation is there to fit images into memory. A drawn batch is a whole step.
            self.accumulate_grad_batches = 1
        # The user's callbacks see an epoch's metrics, and its checkpoint sees their state.
        measuring = LambdaCallback(on_train_epoch_end=driver.measure_epoch)
        self.callbacks = [*model.boundary_callbacks, measuring, *own, driver]
        self.fit_loop.max_epochs = self.current_epoch + epochs
        try:
            # Autocast's backward pass has no float32 products that TF32 would speed up.
            with tensor_float_32(model.backbone.execution.tf32 and self.precision == FLOAT32):
                super().fit(model, train_dataloaders=loader)
        finally:
            self.callbacks, self.accumulate_grad_batches = own, accumulation
            if isinstance(loader, ImageLoader):
                loader.close()
        # Lightning leaves the model on the CPU.
        model.to(self.strategy.root_device)

    def _test_stream(
        self,
        model: Method,
        data: TaskStreamDataModule,
        splits: list[TaskSplit],
        passes: Passes,
        exits: ExitStack,
    ) -> dict[str, Any]:
        passes.ranks.each(partial(self._readouts.check, model))
        self._readouts.to(passes.ranks.device)
        model.to(passes.ranks.device).trainer = self
        tasks = [split.task for split in splits]
        callbacks = UserCallbacks(self, model, passes.ranks, self._latest_metrics)
        with evaluating(model), callbacks.running("test"):
            counts = passes.evaluate(model, splits, self._readouts, callbacks=callbacks).counts
            own, *others = (AccuracyMatrix([row], tasks) for row in counts.values())
            names = [f"accuracy/{name}" for name in own.sets]
            callbacks.show(dict(zip(names, own.rows[0], strict=True)))
            callbacks.show({"stream/final_average_accuracy": own.final_average_accuracy})

        def figures(matrix: AccuracyMatrix) -> dict[str, Any]:
            return {
                "accuracies": matrix.rows[0],
                "final_average_accuracy": matrix.final_average_accuracy,
                "pooled_accuracy": matrix.pooled_accuracy,
            }

        return {
            "evaluation_split": data.settings.evaluation_split,
            "evaluation_sets": own.sets,
            "evaluation_sizes": own.sizes,
            **figures(own),
            "readouts": dict(zip(self._readouts, map(figures, others), strict=True)),
        }


def _arguments_in_use(data: TaskStreamDataModule, pipeline: ImagePipeline) -> dict[str, Any]:
    """A run stores where it augments, as the two places draw different changes."""
    return data.recorded_arguments | {"augment_on_device": pipeline.augment_on_device}


def _refuse_own_parent(folder: RunFolder, parent: Path) -> None:
    if folder.holds(checkpoint_path(parent)):
        raise UserError(
            f"{folder.path} holds the run to extend, which stays as it is. Give another "
            "--trainer.default_root_dir."
        )


def _checkpoint_to_resume(
    recorder: Recorder, ranks: Ranks, check: Callable[[Checkpoint], None], overwrite: bool
) -> Checkpoint | None:
    """Lock the folder, and return the checkpoint that passes `check`, or None for a new run."""
    replacement = ranks.first(recorder.open)
    if replacement is not None:
        with suppress(StaleRun):  # It was begun by another command.
            ranks.each(partial(check, replacement))
            ranks.first(recorder.resume_replacement)
            return replacement
    checkpoint = None if overwrite else ranks.first(recorder.last_checkpoint)
    if checkpoint is not None:
        ranks.each(partial(check, checkpoint))
    return checkpoint


def _default_folder(experiment: str) -> Path:
    name = Path("-".join(filter(None, [experiment, f"seed{run_seed()}", sweep_trial()])))
    if name.is_absolute() or ".." in name.parts or "\0" in experiment:
        raise UserError(
            f"experiment is {experiment!r}, which names no folder inside runs/. Give a plain name, "
            "or choose the folder with --trainer.default_root_dir."
        )
    return "runs" / name


def _without_frozen_precision(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`config.yaml` names the frozen precision that "auto" came to, if it came to any."""
    return {name: x for name, x in settings.items() if name != "frozen_precision"}


def _loggers(logger: bool | Logger | list[Logger]) -> list[Logger] | None:
    if isinstance(logger, bool):
        return None if logger else []
    return [logger] if isinstance(logger, Logger) else list(logger)
