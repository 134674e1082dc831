"""The base class of all methods."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.configured import Configured
from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.core.recipe import Recipe
from cl_lightning.core.recipe_changes import GivenRecipe, changed, lay_changes, taking_recipe
from cl_lightning.core.settings import Role
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Scenario, Task, class_names_of, classes_recur
from cl_lightning.data.streams.record import Entry, ImageRecord
from cl_lightning.metrics.cross_validation import CrossValidation
from cl_lightning.nn.head import keep_columns
from cl_lightning.nn.stored_state import regrow
from cl_lightning.readouts.kept_images import KeptImages
from cl_lightning.readouts.novelty import Detector, MeanDetector

logger = logging.getLogger(__name__)

#: Boundary callbacks by name, laid over the method's own. `None` switches one off.
Callbacks = dict[str, BoundaryCallback | None]


def within(logits: Tensor, task: Task | None) -> Tensor:
    """Limit logits [N, C] to the classes of a task, if one is given."""
    return logits if task is None else keep_columns(logits, task.classes)


class Method(Configured, LightningModule, ABC):
    """A continual-learning method over one shared backbone.

    A subclass declares `scenarios`, grows in `add_task`, says what trains in `stages`, and
    classifies in `forward`.

    Evaluation calls `trace`, which calls `predict`, which calls `forward`. Calls never run the
    other way. Override `predict` to make use of a given task, and `trace` to hand on more than
    the scores of a pass.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file. In
            Python, also a timm model.
        callbacks: Boundary callbacks by name. They replace the method's own of the same name, or
            run after them; null switches one off.
        recipe: Changes to how the method's stages train: optimizer, lr, rates, weight_decay,
            schedule, clip_norm, accumulate_grad_batches, and patience for early stopping. Under
            `stages`, those for one stage, which may be a callback's. Every method takes this,
            and it wins over the method's own arguments, such as `lr`.
    """

    #: The kinds of stream that the method can learn.
    scenarios: ClassVar[Sequence[Scenario]] = ()
    #: Whether the method may read the images of earlier tasks, as only the references do.
    rehearses: ClassVar[bool] = False
    #: Whether it learns something for each patch position, so that training can drop none.
    needs_all_patches = False
    #: Whether `diagnose` makes a pass that no cache spares, and so waits for the last task.
    diagnoses_slowly = False
    #: Whether `confidences` have been fitted to say how often the answer is right.
    has_calibrated_confidences: ClassVar[bool] = False
    #: Whether `on_held_out_images` is called.
    reads_held_out_images = False
    #: Epochs per task, in a method that takes them.
    epochs: Annotated[int, Role.SHARED]
    plain_arguments = ("recipe",)
    #: What the trainer fits on the frozen feature, unless `novelty_detector` is another.
    mean_detector: MeanDetector

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = taking_recipe(cls.__init__)  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)

    def __init__(
        self,
        backbone: Annotated[str, Role.FREE, Role.SHARED],
        callbacks: Callbacks | None = None,
        recipe: GivenRecipe = None,
    ) -> None:
        super().__init__()
        defaults = self.default_callbacks()
        merged = defaults | (callbacks or {})
        for name, callback in merged.items():
            if not isinstance(callback, BoundaryCallback | None):
                raise UserError(f"The callback '{name}' is no BoundaryCallback: {callback!r}.")
            if callback is None and name not in defaults:
                raise UserError(
                    f"{type(self).__name__} has no callback '{name}' to switch off."
                    + did_you_mean(name, defaults)
                )
        self.backbone = load_backbone(backbone)
        self.callbacks = nn.ModuleDict(
            {name: callback for name, callback in merged.items() if callback is not None}
        )
        #: The tasks begun so far.
        self.tasks: list[Task] = []
        #: The stage that is training, if any.
        self.stage: Stage | None = None
        #: That stage's present epoch, from 0.
        self.stage_epoch = 0
        #: Whether it has learned from large JPEGs at a reduced scale. None until it has any data.
        self.reduced_decoding: bool | None = None
        #: Whether its images have been converted by their colour profiles, likewise.
        self.colour_profiles: bool | None = None
        #: The values that were read as white in the float images of its streams: 1, 255 or both.
        self.float_whites: list[int] = []
        #: The stored form of `image_record`.
        self.image_entries: list[Entry] = []
        self._tuned_backbone_keys: set[str] = set()
        self._log_instead: Callable[..., None] | None = None
        # No submodule, as no prediction reads it, and it is no part of what the method stores.
        vars(self)["mean_detector"] = MeanDetector()
        self.change_recipe(recipe)
        if "backbone" in self.init_args:
            self.init_args["backbone"] = self.backbone.name
        if "callbacks" in self.init_args:
            self.init_args["callbacks"] = merged

    # What a method defines.

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        """Return the paper's boundary callbacks, in the order in which they run."""
        return {}

    def default_recipe(self, task: Task) -> Recipe:
        """Return the paper's optimiser and schedule, for `stages` to use.

        The trainer then lays the argument `recipe` over it.
        """
        return Recipe()

    def add_task(self, task: Task) -> None:
        """Grow parameters and buffers. Also replayed, without data, when a checkpoint loads."""

    def stages(self, task: Task) -> list[Stage]:
        """Return the task's stages. It is asked before each, so they may depend on earlier ones."""
        return []

    def planned_epochs(self, task: Task) -> int:
        """Say how often a later task's images will be trained on, to estimate the time left."""
        epochs = getattr(self, "epochs", None)
        return epochs if isinstance(epochs, int) else 1

    def predicts_during(self, stage: Stage) -> bool:
        """Say whether `predict` follows what a stage trains, so that validation can score it."""
        return True

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Score all classes seen so far: images [N, 3, S, S] in [0, 1] → [N, C]."""

    def features(self, images: Tensor) -> Tensor:
        """Return what the classifier reads, [N, D]."""
        return self.backbone(images)

    @property
    def feature_width(self) -> int:
        """The length D of `features`."""
        return self.backbone.width

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        """Return `features` for images known to be from `task`, such as its training images."""
        return self.features(images)

    def on_task_start(self, boundary: Boundary) -> None:
        """Run before the task's first stage, ahead of the callbacks."""

    def on_stage_end(self, boundary: Boundary, stage: str) -> None:
        """Run after each stage, ahead of the callbacks."""

    def on_task_end(self, boundary: Boundary) -> None:
        """Run after the last of `stages`, ahead of the callbacks."""

    def on_held_out_images(self, boundary: Boundary) -> None:
        """Run ahead of `on_task_end` on the task's evaluation images, if it has any.

        They may calibrate confidences, but must have no say in which class wins.
        """

    def diagnostics(self) -> dict[str, Any]:
        """Return plain values for the `diagnostics` of `results.json`."""
        return {}

    def task_groups(self) -> list[int] | None:
        """Return each task's group, if the method groups tasks. The trainer scores the groups."""
        return None

    def pictures(self, example: Callable[[Task], Tensor | None]) -> dict[str, bytes]:
        """Return PNG pictures by name, for the run folder and W&B. Runs on rank 0 after a task.

        `example` gives one of a task's evaluation images, [3, S, S], if the run has them.
        """
        return {}

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        """Score the classes. A task, or its name, is given in task-incremental streams only."""
        return within(self(images), self.find_task(task))

    def confidences(self, logits: Tensor) -> Tensor:
        """Turn the scores of `predict` into shares that sum to 1 and keep their order."""
        return logits.softmax(1)

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        """Return `predict` under "logits", beside whatever `diagnose` needs of the same pass.

        Add the pass's "features" if you have them, which spares the readouts a pass of their own.
        """
        return {"logits": self.predict(images, task)}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        """Measure evaluation images of a known task, after they have been classified.

        Values [N] are averaged over all images. Values [N, K] are averaged over each evaluation
        set, which gives a table.
        """
        return {}

    def drop_class(self, label: int, into: int | None = None) -> None:
        """Forget a class without its images, or merge it `into` another. Later labels move up."""
        raise UserError(
            "Its weights were trained on all of a task's classes together, and cannot be unmixed."
        )

    @property
    def kept_images(self) -> KeptImages | None:
        """A feature of each image, in a method that can cross-validate and relabel by them."""
        return None

    def relabel_images(self, labels: Mapping[int, int | None]) -> None:
        """Give some of `kept_images` other classes, by their contents. None forgets one."""
        raise UserError(f"{type(self).__name__} cannot forget or relabel an image.")

    # What the trainer calls.

    def cross_validation(self) -> CrossValidation | None:
        """Return what the method answers for each training image without its group, if known."""
        kept = self.kept_images
        return None if kept is None else kept.cross_validation()

    @property
    def empty_classes(self) -> list[str]:
        """The classes in which `kept_images` has no image that was learned."""
        kept = self.kept_images
        if kept is None:
            return []
        filled = set(kept.labels[kept.is_learned].tolist())
        return [name for label, name in enumerate(self.class_names) if label not in filled]

    @property
    def novelty_detector(self) -> Detector | None:
        """What measures novelty on the frozen feature. None if that was tuned, or a task missed."""
        stale = self._tuned_backbone_keys or len(self.mean_detector.tasks) != len(self.tasks)
        return None if stale else self.mean_detector

    @property
    def image_record(self) -> ImageRecord:
        """The images that the tasks so far have learned and hold out, by their content."""
        return ImageRecord(self.image_entries, self.tasks)

    @property
    def class_names(self) -> list[str]:
        """The name of each column of `forward`."""
        return class_names_of(self.tasks)

    @property
    def boundary_callbacks(self) -> list[BoundaryCallback]:
        return cast(list[BoundaryCallback], list(self.callbacks.values()))

    def predicts_like(self, base: type) -> bool:
        """Say whether a subclass has left prediction as `base` defines it.

        Only then may `base.trace` score its own features without calling `predict`.
        """
        names = ("forward", "predict", "task_features")
        return all(getattr(type(self), name) is getattr(base, name) for name in names)

    def ignore_epochs(self, epochs: int | None) -> None:
        """Warn of an argument that a method without training takes for the command line's sake."""
        if epochs is not None:
            logger.warning("%s trains nothing, so model.epochs has no effect.", type(self).__name__)

    def find_task(self, task: Task | str | None) -> Task | None:
        """Look a task up, if it is given by name."""
        if not isinstance(task, str):
            return task
        known = {learned.name: learned for learned in self.tasks}
        if task not in known:
            raise UserError(
                f"The model has learned no task '{task}'; its tasks are: "
                f"{listing(known, limit=20) or 'none'}.{did_you_mean(task, known)}"
            )
        return known[task]

    def check(self, scenario: Scenario) -> None:
        """Refuse a stream or a callback that this method cannot work with."""
        parts: list[Method | BoundaryCallback] = [self, *self.boundary_callbacks]
        for part in parts:
            if scenario == "blurry" and scenario not in part.scenarios:
                raise UserError(
                    f"{type(part).__name__} needs to be told where a task ends and which classes "
                    "it has, and a blurry stream tells neither. It declares these values of "
                    f"data.scenario: {listing(part.scenarios) or 'none'}."
                )
            if scenario not in part.scenarios:
                raise UserError(
                    f"{type(part).__name__} cannot learn a {scenario}-incremental stream. It "
                    f"declares these values of data.scenario: {listing(part.scenarios) or 'none'}."
                )
        for callback in self.boundary_callbacks:
            callback.check(self)
        kinds = Counter(type(callback) for callback in self.boundary_callbacks)
        for kind, count in kinds.items():
            if count > 1 and kind.stages is not BoundaryCallback.stages:
                raise UserError(
                    f"model.callbacks holds {kind.__name__} twice, so its stages clash."
                )

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        """Refuse, before training, tasks that this method cannot learn."""
        if tasks[0].pretrained:
            self.check_pretrained_task(tasks[0])
        if classes_recur(tasks):
            parts: list[Method | BoundaryCallback] = [self, *self.boundary_callbacks]
            # To declare domain-incremental streams is to say that classes may return.
            unfit = [type(part).__name__ for part in parts if "domain" not in part.scenarios]
            if unfit:
                raise UserError(
                    f"Classes recur in this stream, but {listing(unfit)} needs each class to "
                    "belong to one task."
                )
        for callback in self.boundary_callbacks:
            callback.check_tasks(self, tasks)

    def check_pretrained_task(self, task: Task) -> None:
        """Refuse the task of the backbone's own classifier, which has no images to learn from."""
        raise UserError(
            f"{type(self).__name__} cannot use the backbone's own classifier, so leave the task "
            f"'{task.name}' out of the stream."
        )

    def added_stages(self, task: Task) -> list[Stage]:
        """Return the stages of the callbacks."""
        stages = []
        for callback in self.boundary_callbacks:
            stages += callback.stages(self, task)
        return stages

    def change_recipe(self, recipe: GivenRecipe | Recipe) -> None:
        """Take the argument `recipe`."""
        self.recipe_changes = lay_changes({}, recipe)
        if recipe:
            self.init_args["recipe"] = self.recipe_changes

    def stages_to_run(self, task: Task) -> dict[str, Stage]:
        """Return the method's stages and its callbacks' by name, as `recipe` changes them."""
        stages = {}
        for stage in self.stages(task):
            stages[stage.name] = replace(stage, recipe=changed(stage.recipe, self.recipe_changes))
        for stage in self.added_stages(task):
            stages[stage.name] = stage
        for name, changes in self.recipe_changes.get("stages", {}).items():
            if name in stages:
                stages[name] = replace(stages[name], recipe=changed(stages[name].recipe, changes))
        return stages

    def begin_task(self, task: Task) -> None:
        """Record a new task, and grow the method and its callbacks for it."""
        self.tasks.append(task)
        self.add_task(task)
        for callback in self.boundary_callbacks:
            callback.add_task(self, task)
        self.to(self.device)
        self.set_stage(None)

    def set_stage(self, stage: Stage | None) -> None:
        """Make the stage's parameters, and only those, trainable. `None` freezes all."""
        self.stage = stage
        self.zero_grad()
        self.requires_grad_(False)
        for parameter in stage.parameters if stage else ():
            parameter.requires_grad_(True)
        self.train(stage is not None)
        self._tuned_backbone_keys |= {
            key for key, value in self.backbone.named_parameters("backbone") if value.requires_grad
        }

    def learned_state(self) -> dict[str, Tensor]:
        """Return the state dict without the backbone tensors that were never trained."""
        return {
            key: tensor
            for key, tensor in self.state_dict().items()
            if not key.startswith("backbone.") or key in self._tuned_backbone_keys
        }

    def load_learned_state(self, state: Mapping[str, Tensor]) -> None:
        """Undo `learned_state`. Rows and entries that were added because of the data come back."""
        regrow(self, state)
        self.load_state_dict({**self.backbone.state_dict(prefix="backbone."), **state})
        self._tuned_backbone_keys = {key for key in state if key.startswith("backbone.")}

    @contextmanager
    def logging_to(self, log: Callable[..., None]) -> Iterator[None]:
        """Hand the calls of `log` to another function for a while."""
        before, self._log_instead = self._log_instead, log
        try:
            yield
        finally:
            self._log_instead = before

    # Lightning's hooks.

    def log(self, *args: Any, **kwargs: Any) -> None:
        log = self._log_instead or super().log
        log(*args, **kwargs)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        assert self.stage is not None
        share = (self.stage.loss(batch) * batch.weights).sum() / batch.global_size
        # DDP averages the ranks' gradients, but their shares of the global mean must add up.
        return {"loss": share * self.trainer.world_size, "share": share.detach()}

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Log `val_accuracy` in percent for a batch of (images, labels), and return the scores."""
        return self._score(batch, "val_accuracy", dataloader_idx, self.trainer.num_val_batches)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Log `test_accuracy` in percent for a batch of (images, labels), and return the scores."""
        return self._score(batch, "test_accuracy", dataloader_idx, self.trainer.num_test_batches)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Score `class_names` for images [N, 3, S, S] in [0, 1], or a batch that starts so."""
        images = batch if isinstance(batch, Tensor) else batch[0]
        return self._predict_for_loader(images, dataloader_idx, self.trainer.num_predict_batches)

    def _score(self, batch: Any, name: str, loader: int, loaders: Sequence[object]) -> Tensor:
        images, labels, *_ = batch
        logits = self._predict_for_loader(images, loader, loaders)
        if labels.min() < 0 or labels.max() >= logits.shape[1]:
            raise UserError(f"Labels must be positions among the {logits.shape[1]} class_names.")
        accuracy = 100 * (logits.argmax(1) == labels).float().mean()
        self.log(name, accuracy, batch_size=len(labels), sync_dist=True)
        return logits

    def _predict_for_loader(self, images: Tensor, loader: int, loaders: Sequence[object]) -> Tensor:
        """A task-incremental model is told its task by the loader's place among all."""
        if not self.tasks:
            raise UserError("This model has not learned any task yet.")
        size = self.backbone.image_size
        if images.shape[1:] != (3, size, size) or images.min() < 0 or images.max() > 1:
            raise UserError(
                f"Images must be [N, 3, {size}, {size}] in [0, 1], as the backbone normalises them "
                "itself. Predictor.prepare turns a photo into one."
            )
        if self.tasks[0].scenario != "task":
            return self.predict(images)
        if len(loaders) != len(self.tasks):
            raise UserError(
                "A task-incremental model takes one loader for each of its tasks, in this order: "
                f"{listing((task.name for task in self.tasks), limit=20)}."
            )
        return self.predict(images, self.tasks[loader])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device = "cpu",
        *,
        backbone: str | nn.Module | None = None,
        allow_imports: Collection[str] = (),
    ) -> Self:
        """Load a run folder or a task's checkpoint, as `load_method` does, as this class."""
        from cl_lightning.runs.run import load_method  # Stored runs lie a layer above methods.

        allowed = [*allow_imports, cls.__module__]
        method = load_method(checkpoint_path, backbone=backbone, allow_imports=allowed)
        if not isinstance(method, cls):
            raise UserError(f"{checkpoint_path} holds {type(method).__name__}, not {cls.__name__}.")
        return method.to(map_location)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.stage is None:
            raise UserError(f"{type(self).__name__} trains under cl_lightning.StreamTrainer only.")
        return self.stage.build_optimizer()

    def configure_gradient_clipping(
        self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any
    ) -> None:
        assert self.stage is not None
        if self.stage.recipe.clip_norm is not None:
            self.clip_gradients(optimizer, self.stage.recipe.clip_norm, "norm")
