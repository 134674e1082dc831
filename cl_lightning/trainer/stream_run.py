"""Walks the plan: for each task a start, its stages, an end and an evaluation."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.backbone.fingerprint import describe_layers
from cl_lightning.core.errors import RunError, UserError
from cl_lightning.core.seeding import reseed, run_seed
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import DETAILED_TASKS, Batch
from cl_lightning.core.tensors import hash_tensors
from cl_lightning.data.loading import SampledLoader
from cl_lightning.data.streams.cutting import TaskSplit, distinct_sets
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import AccuracyMatrix
from cl_lightning.metrics.grouping import grouping_scores
from cl_lightning.runs import plan
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.runs.config import flatten
from cl_lightning.runs.folder import RESULTS
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.results import make_results, read_results_of
from cl_lightning.trainer import extension_scores
from cl_lightning.trainer.boundary import TaskBoundary
from cl_lightning.trainer.novelty import learn_novelty
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.passes import Passes, evaluating
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.recorder import Recorder
from cl_lightning.trainer.saving import Saver
from cl_lightning.trainer.stage_driver import StageDriver
from cl_lightning.trainer.tracking.forecast import Forecast
from cl_lightning.trainer.user_callbacks import UserCallbacks
from cl_lightning.trainer.validation import check_stopping, validate

logger = logging.getLogger(__name__)


@dataclass
class StreamRun:
    """A stream in progress.

    Attributes:
        splits: The tasks of this run, which come from `stream`.
        earlier_splits, partial_splits: Earlier runs' tasks, as in `RunSplits`.
        config: The settings that decide the results, for the checkpoints.
        fit: Runs Lightning's fit with a loader, for some epochs, under a driver.
        optimizer_state: From the checkpoint, if it lies inside a stage.
    """

    trainer: Trainer
    method: Method
    readouts: ReadoutCollection
    stream: TaskStream
    splits: list[TaskSplit]
    earlier_splits: list[TaskSplit]
    partial_splits: list[TaskSplit]
    state: RunState
    config: dict[str, Any]
    experiment: str
    passes: Passes
    recorder: Recorder
    callbacks: UserCallbacks
    fit: Callable[[Iterable[Batch], int, StageDriver], None]
    options: Options
    optimizer_state: dict[str, Any] | None = None
    _clock: float = field(default_factory=time.monotonic)

    @cached_property
    def saver(self) -> Saver:
        return Saver(
            trainer=self.trainer,
            method=self.method,
            readouts=self.readouts,
            passes=self.passes,
            recorder=self.recorder,
            callbacks=self.callbacks,
            state=self.state,
            config=self.config,
        )

    @cached_property
    def forecast(self) -> Forecast:
        tested = []
        for count in range(1, len(self.splits) + 1):
            sets = distinct_sets([*self.earlier_splits, *self.splits[:count]])
            tested.append(sum(len(x.evaluation) for x in sets) * self._evaluates_after(count))
        planned = [self.method.planned_epochs(split.task) for split in self.splits]
        once = self.stream.settings.online or self.passes.max_batches
        epochs = [min(x, 1) if once else x for x in planned]
        return Forecast([len(split.train) for split in self.splits], epochs, tested)

    def images_left(self) -> int:
        """Return the images that the remaining tasks train on, once for each epoch."""
        tasks = list(zip(self.forecast.images, self.forecast.epochs, strict=True))
        left = tasks[self.state.task - self.state.first_task :]
        return sum(images * max(epochs, 1) for images, epochs in left)

    def measure_as_it_is(self) -> None:
        """In a run with nothing to learn, fill the gaps of the last row, as `edit` leaves them."""
        self.state.add_unmeasured_rows()
        known = self.earlier_splits
        if any(self.state.counts[-1][split.task.index] is None for split in known):
            for head, row in self.passes.evaluate(self.method, known, self.readouts).counts.items():
                tasks = [split.task.index for split in known]
                self.state.fill_last_row(head, dict(zip(tasks, row, strict=True)))

    def walk(self) -> None:
        """Do all remaining steps, with a checkpoint after each that has cost something."""
        state = self.state
        self._clock = time.monotonic()
        if not self.splits:
            self.passes.ranks.first(self._publish)
        while not state.finished:
            self.passes.ranks.poll()
            self._show_position()
            task, step, before = self._seen()[-1].task, state.step, self._work_done()
            self._do_step()
            own, added = self.method.stages(task), self.method.added_stages(task)
            state.advance(plan.steps_of(own, added, bool(self.readouts)))
            if step == plan.EVALUATE:
                self.saver.save_task()
            elif self._work_done() != before:
                self.saver.save_within_task()

    def publish_again(self, checkpoint: Checkpoint) -> None:
        """Repair what a loss or a kill has left of a finished run."""
        self.saver.prune()
        if read_results_of(checkpoint, self.recorder.folder.path / RESULTS) is None:
            logger.info("Writing results.json again, from the checkpoint.")
            self.recorder.write_results(self.results())

    def results(self) -> dict[str, Any]:
        arithmetic = {
            "world_size": self.trainer.world_size,
            "precision": self.trainer.precision,
            "tf32": self.passes.execution.tf32,
            "shortcuts": self.options.shortcuts(self.passes.execution.frozen_precision),
        }
        return make_results(
            self.method, self.stream, self.state, self.config, self.experiment, arithmetic
        )

    def _work_done(self) -> tuple[int, int]:
        """A step without training, a pass or a shared job is quicker to repeat than to save."""
        return self.state.global_step, self.passes.jobs["begun"]

    def _do_step(self) -> None:
        split, step = self._seen()[-1], self.state.step
        kind, _, stage_name = step.partition(":")
        reseed(run_seed(), split.task.index, step)
        if step == plan.START:
            if split is self.splits[0]:
                self._score_extension(extension_scores.OLD_BEFORE)
                reseed(run_seed(), split.task.index, step)
            with self.saver.checking_space(self.splits[-1].task):
                self.method.begin_task(split.task)
                self.saver.load_check.note_begun(self.method.learned_state())
                self._call_hooks("on_task_start")
                self.readouts.begin_task(split.task, self.method)
                self.saver.load_check.note_begun(flatten(self.readouts.states(), "readouts"))
        elif kind == plan.FIT:
            self._train(self.method.stages_to_run(split.task)[stage_name])
        elif kind == plan.AFTER:
            self._call_hooks("on_stage_end", stage_name)
        elif step == plan.END:
            self._call_hooks("on_task_end")
            if self.options.novelty:
                learn_novelty(self.method, split, self.passes)
        elif step == plan.READOUTS:
            with evaluating(self.method):
                self.readouts.learn(self.method, TaskBoundary(split, self.passes, self._log))
        else:
            self._evaluate()
        self._book_time()
        if step == plan.EVALUATE:
            self.passes.ranks.first(self._publish)
            self._book_time()  # Writing and drawing the matrix is no part of the next task.

    def _publish(self) -> None:
        sets = {split.task.index: split.evaluation for split in self._known()}
        pictures = {}
        if self._is_detailed():
            with evaluating(self.method):
                pictures = self.method.pictures(
                    lambda task: self.passes.data.example(sets.get(task.index, ()))
                )
        self.state.pictures = sorted({*self.state.pictures, *pictures})
        self.recorder.publish(self.results(), pictures, self.state.global_step)

    def _call_hooks(self, hook: str, *arguments: str) -> None:
        method = self.method
        boundary = TaskBoundary(self._seen()[-1], self.passes, self._log)
        with evaluating(method):
            getattr(method, hook)(boundary, *arguments)
            self._compare_ranks(f"{type(method).__name__}.{hook}")
            method.to(method.device)  # The hook may have grown it.
            for callback in method.boundary_callbacks:
                getattr(callback, hook)(method, boundary, *arguments)
                self._compare_ranks(f"{type(callback).__name__}.{hook}")

    def _compare_ranks(self, after: str) -> None:
        ranks = self.passes.ranks
        if ranks.alone or len(set(ranks.gather(hash_tensors(self.method.learned_state())))) == 1:
            return
        error = RunError(
            f"The ranks hold different states after {after}. Each rank sees only its share of the "
            "images: combine statistics with boundary.sum, and decide with boundary.map."
        )
        error.on_all_ranks = True
        raise error

    def _train(self, stage: Stage) -> None:
        state, data = self.state, self.stream.settings
        once = self.passes.max_batches or (data.online and not isinstance(stage.data, SampledData))
        epochs = min(stage.epochs, 1) if once else stage.epochs
        if epochs <= state.epoch:
            return
        if stage.data != "task":
            self.forecast.growing.add(state.step)
        trainable = sum(parameter.numel() for parameter in stage.parameters)
        state.trainable_parameters = max(state.trainable_parameters, trainable)

        def save_epoch(optimizer_state: dict[str, Any]) -> None:
            self._book_time()
            self.saver.save_within_task(optimizer_state)

        images = self.stream.validation_images(self._seen()[-1]) if self.options.validates else ()
        check_stopping(self.method, stage, self.options.validates and data.has_validation)
        watched = bool(images) and not isinstance(stage.data, SampledData)
        driver = StageDriver(
            stage=stage,
            epochs=epochs,
            state=state,
            passes=self.passes,
            optimizer_state=self.optimizer_state,
            record=self._record,
            save=save_epoch,
            after_step=partial(self._probe_old_tasks, stage),
            options=self.options,
            validate=partial(validate, self.method, stage, self.passes, images, self.callbacks)
            if watched
            else None,
        )
        self.optimizer_state = None
        if state.epoch == 0:
            self._probe_old_tasks(stage, 0)
        self.method.set_stage(stage)
        try:
            self.fit(self._loader(stage, driver.epoch_seed), epochs - state.epoch, driver)
        finally:
            self.method.set_stage(None)
        self._compare_ranks(f"stage {stage.name}")

    def _loader(self, stage: Stage, epoch_seed: Callable[[], int]) -> Iterable[Batch]:
        ranks = self.passes.ranks
        if isinstance(stage.data, SampledData):
            return SampledLoader(stage.data, ranks.info, epoch_seed)
        if stage.data == "all_tasks" and not self.method.rehearses:
            raise UserError(f"Stage '{stage.name}' reads old tasks, so `rehearses` must be True.")
        splits = self._known() if stage.data == "all_tasks" else self._seen()[-1:]
        images = [image for split in splits for image in split.train]
        return self.passes.training_loader(images, epoch_seed, self._ahead(stage, len(images)))

    def _ahead(self, stage: Stage, images: int) -> bool:
        """Decide whether the queries of a stage's images are computed before it starts."""
        backbone, data = self.method.backbone, self.passes.data
        fits = 4 * images * backbone.width <= self.options.cache_megabytes * 2**20
        exact = fits and not data.augments and describe_layers(backbone) is not None
        return stage.queries and (exact or self.options.query_once) and not self.passes.max_batches

    def _probe_old_tasks(self, stage: Stage, steps: int) -> None:
        """Log the stability gap: the old tasks' accuracy while a new one is being learned."""
        every, old = self.options.stability_gap_every_n_steps, self._known()[:-1]
        if every and old and steps % every == 0:
            counts = self.passes.evaluate(self.method, old, ReadoutCollection(), label=None).counts[
                None
            ]
            accuracy = AccuracyMatrix([counts], [x.task for x in old]).final_average_accuracy
            self._log({f"{stage.name}/old_task_accuracy": accuracy})

    def _evaluate(self) -> None:
        state, seen = self.state, self._seen()
        if not self._evaluates_after(len(seen)):
            for head in (None, *self.readouts):
                state.add_row(head, {})
            state.diagnostics.append({})
            return
        with evaluating(self.method), self.callbacks.running("test"):
            self._measure()

    def _measure(self) -> None:
        """Score all tasks so far, and log the results."""
        state, seen, known = self.state, self._seen(), self._known()
        last = len(seen) == len(self.splits)
        diagnose = self.options.diagnoses(self.method, last)
        counts, diagnostics = self.passes.evaluate(
            self.method, known, self.readouts, diagnose=diagnose, callbacks=self.callbacks
        )
        for head, row in counts.items():
            state.add_row(head, {x.task.index: cell for x, cell in zip(known, row, strict=True)})
        if (groups := self.method.task_groups()) is not None:
            origins = [task.origin for task in self.stream.tasks[: len(seen)]]
            diagnostics |= grouping_scores(groups, origins)
        if not self._is_detailed():
            diagnostics = {k: x for k, x in diagnostics.items() if not isinstance(x, dict)}
        state.diagnostics.append(diagnostics)
        if last:
            self._score_extension(extension_scores.OLD_AFTER, extension_scores.NEW)
        matrix = AccuracyMatrix(state.counts, self.method.tasks)
        names = [f"accuracy/{name}" for name in matrix.sets]
        metrics = {"task": state.task + 1, **dict(zip(names, matrix.rows[-1], strict=True))}
        metrics |= {f"stream/{name}": value for name, value in matrix.summary().items()}
        for name, rows in state.readout_counts.items():
            summary = AccuracyMatrix(rows, self.method.tasks).summary()
            metrics |= {f"readouts/{name}/{key}": x for key, x in summary.items()}
        if self.options.class_distances:
            distances = self.passes.class_distances(self.method, known)
            metrics |= {f"class_distance/{name}": value for name, value in distances.items()}
        for name, value in diagnostics.items():
            if isinstance(value, dict):
                self.recorder.log_table(f"diagnostics/{name}", value, state.global_step)
            else:
                metrics[f"diagnostics/{name}"] = value
        self._log(metrics)
        self.passes.execution.cache.sweep()
        if (average := matrix.final_average_accuracy) is not None:
            images = " on validation images" if self.stream.settings.validation_fraction else ""
            self.passes.display.say(f"{self._position()} | average accuracy {average:.2f}{images}")

    def _score_extension(self, *parts: str) -> None:
        splits = [*self.earlier_splits, *self.partial_splits, *self.splits]
        for part in parts if self.state.parent else ():
            self.state.extension_counts[part] = extension_scores.count(
                self.method, self.passes, splits, self.state.first_task, part
            )

    def _is_detailed(self) -> bool:
        """Tell whether the present task gets the tables and pictures that grow with the stream."""
        return self.state.task < DETAILED_TASKS or len(self._seen()) == len(self.splits)

    def _evaluates_after(self, tasks: int) -> bool:
        return tasks % self.options.evaluate_every_n_tasks == 0 or tasks == len(self.splits)

    def _seen(self) -> list[TaskSplit]:
        """Return this run's tasks up to and including the present one."""
        return self.splits[: self.state.task - self.state.first_task + 1]

    def _known(self) -> list[TaskSplit]:
        """Return all tasks so far whose images are at hand, those of earlier runs among them."""
        return [*self.earlier_splits, *self._seen()]

    def _log(self, metrics: Mapping[str, float | None]) -> None:
        self._record(metrics, self.state.global_step)

    def _record(self, metrics: Mapping[str, float | None], step: int) -> None:
        self.callbacks.show(metrics)
        self.recorder.log(metrics, step)

    def _book_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self.state.add_seconds(self._clock - before)

    def _position(self) -> str:
        return f"task {self.state.task + 1}/{self.state.first_task + len(self.splits)}"

    def _show_position(self) -> None:
        self.passes.display.set_task(
            self._position(),
            len(self._seen()) - 1,
            len(self.splits),
            self.forecast.outlook(self.state),
        )
