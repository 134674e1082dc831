"""The data module: a source, cut into a stream of tasks."""

import codecs
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cl_lightning.core.configured import Configured
from cl_lightning.core.errors import UserError, check_choice, listing
from cl_lightning.core.seeding import run_seed
from cl_lightning.core.settings import (
    BatchSize,
    Count,
    Fraction,
    Positive,
    Range,
    Role,
    Share,
    Whole,
)
from cl_lightning.core.task import Scenario
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.images.device_augmentation import DeviceTransform, can_run_on_device
from cl_lightning.data.images.reading import Framing, Reading
from cl_lightning.data.images.transforms import (
    Augmentation,
    Interpolation,
    Transform,
    least_side,
    make_transform,
)
from cl_lightning.data.loading import GlobalBatches, ImageLoader, RankInfo, ShardedImages
from cl_lightning.data.notes import without_notes
from cl_lightning.data.sources.custom import ImageSource
from cl_lightning.data.sources.manifest_columns import ManifestLayout
from cl_lightning.data.sources.named.vtab import VTABSplit
from cl_lightning.data.sources.registry import LAYOUTS, Reader, is_benchmark, locate, read_source
from cl_lightning.data.sources.torch_dataset import DatasetSource
from cl_lightning.data.streams import cutting, mixing
from cl_lightning.data.streams.class_order import ClassOrder
from cl_lightning.data.streams.copies import Copies, identify
from cl_lightning.data.streams.dataset_spec import DatasetSpec, in_order
from cl_lightning.data.streams.edited_classes import check_restored, present_names, report_edits
from cl_lightning.data.streams.readable import of_unreadable_classes, readable
from cl_lightning.data.streams.record import Entry, ImageRecord, changed_images
from cl_lightning.data.streams.splitting import Splitter

logger = logging.getLogger(__name__)

Source = Literal[Reader, "datasets"]

DEFAULT_ROOT = Path("~/.cache/cl-lightning/data")
_CPU = torch.device("cpu")
_SIZES = ("first_task_classes", "classes_per_task")


class TaskStreamDataModule(Configured, LightningDataModule):
    """A source of labelled images, cut into a stream of tasks.

    Args:
        source: Where the images come from. "datasets" makes tasks of the entries of `datasets`.
            An `ImageSource` is a data set of your own. In Python, it may be a torch `Dataset`.
        root: The images' folder, or a CSV manifest. For a named data set it is
            ~/.cache/cl-lightning/data unless given.
        scenario: "class": tasks bring new classes. "domain": tasks bring new domains. "task":
            tasks bring new classes, and prediction is told the task.
        num_tasks: The number of tasks. If null: one per domain or data set, or else 10.
        first_task_classes: The size of the first task, if it differs from the others. 0 says not.
        class_order_seed: Shuffles the classes by their names. A paper's order is `class_order`.
        online: Train on each image once: stages on images last one epoch.
        max_images_per_class: Keep at most this many training images of each class.
        max_test_images_per_class: Keep at most this many test images of each class.
        validation_fraction: Hold out this share of the training images, and evaluate on them in
            place of the test images, which are then never read.
        test_fraction: The share held out for testing, if the source has no test images. With 0,
            all images train, and no accuracy is measured.
        split_seed: Seeds the caps and both splits, apart from the run's seed.
        skip_unreadable: Leave out images that cannot be decoded, instead of refusing to start.
        image_size: The side of the square that the backbone sees, in pixels.
        crop_fraction: Evaluation resizes the short side to image_size / crop_fraction and crops
            the centre.
        mean: The channel means for normalisation. If null, those that came with the weights.
        std: The channel standard deviations, likewise.
        augmentation: Random changes to training images.
        batch_size: The global batch, shared among all devices.
        num_workers: Loader processes per device, up to the number of cores.
        interpolation: How images are resized for evaluation.
        drop_last: Leave out an epoch's last batch if it is not full, unless it is the only one.
        datasets: The data sets of the source "datasets". The next four settings are for it too.
        task_order: The names of the data sets to use, in order. If null, all of them.
        shuffle_tasks: Shuffle the tasks by the run's seed.
        borrowed_percent: The share of a task's training images that come from the other data sets
            of its family, with their own labels.
        pure_datasets: So many data sets, drawn by the run's seed, neither borrow nor lend.
        vtab_split: The list on which VTAB's data sets are evaluated.
        extension: These images extend a model that has learned. They may hold classes that it
            knows, and if `num_tasks` is null, their classes make one task.
        task_name: The name of the task, if there is only one.
        augment_on_device: Send training images to the device as uint8, and resize and augment
            them there. RandAugment, erasing and shifts keep all of that in the loader. If null,
            as the run began, and true for a new one that augments on a CUDA device.
        class_order: The classes in order, by name or by position in the source. Or "numpy:SEED",
            the permutation of NumPy's legacy generator, which most papers mean by a seed. If this
            and `class_order_seed` are null, the classes keep the source's order.
        max_classes: Keep only the first so many classes of that order.
        reduced_decoding: Decode a large JPEG at a reduced scale, which is several times faster.
            If null, as the model has learned, and true for a new one.
        classes_per_task: The size of each task after the first, in place of `num_tasks`. The last
            takes what remains. With `first_task_classes`, this is the papers' "B-m Inc-n".
        monitor_fraction: Hold out this share of each task's training images, and score them after
            each epoch. They serve early stopping in a run that is evaluated on the test images.
        framing: How a photo becomes a square. "crop" cuts out its centre. "pad" and "squash" keep
            all of it, between grey bars or out of proportion.
        stretch_deep_images: Give its own range to an image of more than 8 bits that would come
            out flat.
        path_column: The manifest's column of files, if its name is not a usual one.
        label_column: Its column of classes, likewise.
        split_column: Its column of splits, likewise, or "none" if no column holds rows out.
        image_folder: Where its paths start, from its own folder.
        image_suffix: What its paths lack, such as ".jpg".
        encoding: Its encoding, such as "windows-1251", if it is not Unicode.
        strict_manifest: Refuse columns and cells that could be read in two ways. If false, the
            only other column is the label, a doubtful split column is ignored, and n/a is a name.
        position_span: Give the image only the middle of the backbone's position table: this share
            of its side. It suits an image_size far below the backbone's own.
        official_split: The folders or lists hold a published benchmark, so keep its split as it
            is, with any copies that it has. Named data sets always do.
        restore_classes: In an extension, learn these classes again, although `edit` has removed,
            merged or renamed them.
    """

    config_prefix = "data."

    def __init__(
        self,
        source: Annotated[Source | ImageSource | Dataset[Any], Role.STREAM] = "folder",
        root: Annotated[str | Path | None, Role.STREAM, Role.FREE] = None,
        scenario: Annotated[Scenario, Role.LEARNED] = "class",
        num_tasks: Annotated[Count | None, Role.STREAM] = None,
        first_task_classes: Annotated[Whole | None, Role.STREAM] = None,
        class_order_seed: Annotated[int | None, Role.STREAM] = None,
        online: bool = False,
        max_images_per_class: Count | None = None,
        max_test_images_per_class: Count | None = None,
        validation_fraction: Fraction = 0.0,
        test_fraction: Fraction = 0.2,
        split_seed: int = 0,
        skip_unreadable: Annotated[bool, Role.LOADING] = False,
        image_size: Annotated[int, Range(at_least=1, at_most=2048), Role.LEARNED] = 224,
        crop_fraction: Annotated[float, Range(at_least=0.05, at_most=1), Role.LEARNED] = 1.0,
        mean: Annotated[tuple[Share, Share, Share] | None, Role.LEARNED] = None,
        std: Annotated[tuple[Positive, Positive, Positive] | None, Role.LEARNED] = None,
        augmentation: Augmentation = Augmentation(),  # noqa: B008 (frozen)
        batch_size: Annotated[BatchSize, Role.LOADING] = 64,
        num_workers: Annotated[Whole, Role.FREE, Role.LOADING] = 0,
        interpolation: Annotated[Interpolation, Role.LEARNED] = "bicubic",
        drop_last: bool = False,
        datasets: Annotated[list[DatasetSpec] | None, Role.STREAM] = None,
        task_order: Annotated[list[str] | None, Role.STREAM] = None,
        shuffle_tasks: Annotated[bool, Role.STREAM] = False,
        borrowed_percent: Annotated[int, Range(at_least=0, below=100), Role.STREAM] = 0,
        pure_datasets: Annotated[Whole, Role.STREAM] = 0,
        vtab_split: Annotated[VTABSplit, Role.STREAM] = "val200",
        extension: bool = False,
        task_name: Annotated[str | None, Role.STREAM] = None,
        augment_on_device: bool | None = None,
        class_order: Annotated[list[str | int] | str | None, Role.STREAM] = None,
        max_classes: Annotated[Count | None, Role.STREAM] = None,
        reduced_decoding: Annotated[bool | None, Role.LEARNED] = None,
        classes_per_task: Annotated[Count | None, Role.STREAM] = None,
        monitor_fraction: Fraction = 0.0,
        framing: Annotated[Framing, Role.LEARNED] = "crop",
        stretch_deep_images: Annotated[bool, Role.LEARNED] = False,
        path_column: Annotated[str | None, Role.STREAM] = None,
        label_column: Annotated[str | None, Role.STREAM, Role.FREE] = None,
        split_column: Annotated[str | None, Role.STREAM, Role.FREE] = None,
        image_folder: Annotated[str | None, Role.STREAM] = None,
        image_suffix: Annotated[str | None, Role.STREAM] = None,
        encoding: Annotated[str | None, Role.STREAM] = None,
        position_span: Annotated[float, Range(above=0, at_most=1), Role.LEARNED] = 1.0,
        # Where it changes which images a run has, resuming notices that.
        official_split: Annotated[bool, Role.STREAM, Role.FREE] = False,
        restore_classes: Annotated[list[str | int] | None, Role.STREAM] = None,
        strict_manifest: Annotated[bool, Role.STREAM, Role.FREE] = True,
    ) -> None:
        super().__init__()
        if isinstance(source, Dataset | DataLoader):
            source = self.init_args["source"] = DatasetSource(source)
        if not isinstance(source, ImageSource):
            check_choice("data.source", source, Source)
        ClassOrder(class_order, class_order_seed, max_classes).check()
        if num_tasks and classes_per_task:
            raise UserError("Give data.num_tasks or data.classes_per_task, not both.")
        if restore_classes and not extension:
            raise UserError(
                "data.restore_classes is for `extend`, on a run that `edit` has changed."
            )
        if (mean is None) != (std is None):
            raise UserError("data.mean and data.std must be given together.")
        if source in LAYOUTS and root is None:
            raise UserError(
                f"data.source is '{source}', so give the folder with --data.root FOLDER."
            )

        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError as error:
            raise UserError(f"data.encoding is '{encoding}', which names no encoding.") from error

        self.source = source
        self.root = Path(DEFAULT_ROOT if root is None else root).expanduser().absolute()
        if root is not None:
            self.init_args["root"] = self.root
        self.scenario = scenario
        self.num_tasks = num_tasks
        self.first_task_classes = first_task_classes or None
        self.classes_per_task = classes_per_task
        self.monitor_fraction = monitor_fraction
        self.class_order_seed = class_order_seed
        self.class_order = class_order
        self.max_classes = max_classes
        self.online = online
        self.max_images_per_class = max_images_per_class
        self.max_test_images_per_class = max_test_images_per_class
        self.validation_fraction = validation_fraction
        self.test_fraction = test_fraction
        self.split_seed = split_seed
        self.skip_unreadable = skip_unreadable
        self.image_size = image_size
        self.position_span = position_span
        self.crop_fraction = crop_fraction
        self.mean = mean
        self.std = std
        self.augmentation = augmentation
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.interpolation = interpolation
        self.drop_last = drop_last
        self.datasets = in_order(datasets or [], task_order) if source == "datasets" else []
        self.shuffle_tasks = shuffle_tasks
        self.borrowed_percent = borrowed_percent
        self.pure_datasets = pure_datasets
        self.vtab_split = vtab_split
        self.extension = extension
        self.task_name = task_name
        self.official_split = official_split
        # YAML reads a class called 7 as a number.
        self.restore_classes = [str(name) for name in restore_classes or ()]
        self.framing = framing
        self.stretch_deep_images = stretch_deep_images
        self.layout = ManifestLayout(
            path_column,
            label_column,
            split_column,
            image_folder,
            image_suffix,
            encoding,
            strict_manifest,
        )
        #: What the trainer has settled, once it knows the model.
        self.reduced_decoding = reduced_decoding is not False
        self.augment_on_device = bool(augment_on_device) and can_run_on_device(augmentation)
        if augment_on_device and not self.augment_on_device:
            logger.info("RandAugment, erasing and shifts run in the loader, so all changes do.")
        if self.datasets:
            self._check_datasets()

        #: What `setup` finds: each task's images, how they were split, and how many were skipped.
        self.portions: list[cutting.TaskSamples] = []
        self.evaluation_split = "validation" if validation_fraction else "test"
        self.test_split: Literal["source", "seeded"] = "source"
        self.skipped_images = 0
        #: Tasks that the model learned before this stream, if their images are still there.
        self.earlier_splits: list[cutting.TaskSplit] = []
        #: Those of which only some held-out images are.
        self.partial_splits: list[cutting.TaskSplit] = []
        #: The images that the model had before this stream, and whether copies stay together.
        self.record = ImageRecord()
        self.split_by_content = True
        #: What the stream leaves out: copies, and by key the images that the model has had.
        self.copies = Copies()
        self.repeated: dict[str, Sample] = {}
        #: The keys of unreadable images that are left out before the stream is cut.
        self._skipped_early: set[str] = set()
        #: The classes that are read under another name, or not at all, since `edit` changed them.
        self.edited_classes: dict[str, str | None] = {}

    def setup(self, stage: str = "fit", track: Track = untracked) -> None:
        """List the source, cut it into `portions`, and check that their images can be read."""
        portions = self.index(run_seed(), track)
        self.portions, self.skipped_images = readable(
            portions,
            self.root,
            self.skip_unreadable,
            track,
            self.stretch_deep_images,
            self.copies.duplicates.items(),
        )
        self.skipped_images += len(self._skipped_early)

    def preview(self, seed: int) -> None:
        """Cut the stream as `setup` does under this seed, but decode no image."""
        self.portions = self.index(seed)

    def replay(self, seed: int, record: ImageRecord, split_by_content: bool) -> None:
        """Cut the stream as a stored run did. Images are decoded only if that decides the cut."""
        self.record, self.split_by_content = record, split_by_content
        self.portions = self.index(seed)
        if self.skip_unreadable:
            self.portions, _ = readable(self.portions, self.root, True, untracked)

    def keep_first_tasks(self, count: int) -> None:
        """End the stream after so many tasks."""
        self.portions = self.portions[:count]

    def score_earlier(
        self, whole: Iterable[cutting.TaskSplit], partial: Iterable[cutting.TaskSplit] = ()
    ) -> None:
        """Evaluate on these tasks of earlier runs too. `partial` ones stay out of the matrix."""
        self.earlier_splits = sorted(whole, key=lambda split: split.task.index)
        self.partial_splits = list(partial)

    def follow(self, record: ImageRecord, split_by_content: bool = True) -> None:
        """Cut the stream anew, for a model that has had the images of `record`."""
        check_restored(self.restore_classes, record)
        unchanged = not (record or self.record) and split_by_content == self.split_by_content
        self.record, self.split_by_content = record, split_by_content
        if not unchanged:
            with without_notes():
                self.setup()

    def changed_images(self, entries: Iterable[Entry], first_task: int) -> list[str]:
        """Return the keys of the stream's images that differ from those that a run has recorded."""
        changed = changed_images(self.portions, entries, first_task)
        if not self.split_by_content:  # Such a stream knows only files by their content.
            changed = [sample for sample in changed if sample.file is not None]
        return list(dict.fromkeys(sample.key for sample in changed))

    def report_left_out(self) -> None:
        """Say which images and classes of the source are not used as they are listed."""
        report_edits(self.edited_classes, can_restore=self.extension)
        if self.repeated:
            logger.info("%d image(s) are left out, as the model has had them.", len(self.repeated))
        self.copies.report()
        if not self._leaves_out_repeats:
            return
        moved = []
        for sample in (sample for portion in self.portions for sample in portion.train):
            if former := self.record.learned_as(sample):
                moved.append(f"{sample.key} (was {former})")
        if moved:
            logger.warning(
                "%d image(s) have been learned as another class, and now count for both: %s. To "
                "undo the first, remove that class with `edit`, and deliver its images again with "
                "--data.restore_classes.",
                len(moved),
                listing(moved, limit=3),
            )

    def catalog(self, track: Track = untracked) -> Catalog:
        """List a single source, as it is."""
        assert self.source != "datasets"
        return self._read(self.source, self.root, self.scenario, self.source, track)

    def index(self, seed: int, track: Track = untracked) -> list[cutting.TaskSamples]:
        """List the source and cut it as a run with this seed does, without decoding an image."""
        self.copies, self.repeated, self.edited_classes = Copies(), {}, {}
        self._skipped_early = set()
        splitter = Splitter(
            test_fraction=self.test_fraction,
            validation_fraction=self.validation_fraction,
            monitor_fraction=self.monitor_fraction,
            max_images_per_class=self.max_images_per_class,
            max_test_images_per_class=self.max_test_images_per_class,
            seed=self.split_seed,
            identify=partial(identify, root=self.root, track=track),
            record=self.record,
            by_content=self.split_by_content,
            leaves_out_repeats=self._leaves_out_repeats,
            copies=self.copies,
        )
        if self.source == "datasets":
            portions = self._mix(splitter, seed, track)
        else:
            portions = self._cut_new_images(splitter, track)
        self.test_split = "seeded" if splitter.drew_test_images else "source"
        if self.task_name and len(portions) > 1:
            raise UserError(f"data.task_name names one task, but there are {len(portions)}.")
        return [
            replace(x, name=self.task_name or x.name, may_recur=x.may_recur or self.extension)
            for x in splitter.finish(portions)
        ]

    def scored_splits(self, record: ImageRecord) -> list[cutting.TaskSplit]:
        """Find the stream's tasks among a model's, less what it has learned of their sets."""
        splits = self.copies.scorable(self._learned_splits(record), record)
        self.copies.report()
        return [*self.earlier_splits, *splits]

    def settle_decoding(self, learned: bool | None) -> None:
        """Decide on reduced decoding, if that is open: as the model has learned, or else on."""
        choices = self.init_args.get("reduced_decoding"), learned, True
        self.reduced_decoding = next(choice for choice in choices if choice is not None)

    def settle_augmentation(self, device: torch.device, began_with: Mapping[str, Any]) -> None:
        """Decide where images are augmented, if that is open: as the run began, or on a GPU."""
        if self.init_args.get("augment_on_device") is not None:
            return
        suits = device.type == "cuda" and self.augmentation.changes_images
        wanted = began_with.get("augment_on_device") if began_with else suits
        self.augment_on_device = bool(wanted) and can_run_on_device(self.augmentation)
        # A new dictionary, which leaves that of a shallow copy's original alone.
        self.init_args = self.init_args | {"augment_on_device": wanted}

    def loader(
        self,
        images: Sequence[cutting.Labelled],
        rank_info: RankInfo,
        epoch_seed: Callable[[], int] | None = None,
        device: torch.device = _CPU,
    ) -> ImageLoader:
        """Load a rank's share of `images`: as for training only with an `epoch_seed`."""
        batches = GlobalBatches(len(images), self.batch_size, epoch_seed)
        if epoch_seed:
            batches = replace(batches, repeats=self.augmentation.repeats, drop_last=self.drop_last)
        sharded = self.sharded_images(images, rank_info, augmented=epoch_seed is not None)
        return ImageLoader(sharded, batches, self.num_workers, device)

    def sharded_images(
        self, images: Sequence[cutting.Labelled], rank_info: RankInfo, augmented: bool
    ) -> ShardedImages:
        """Return the data set that reads and transforms a rank's share of each batch."""
        augmentation = self.augmentation if augmented else Augmentation()
        settings = self.image_size, self.crop_fraction, augmentation, self.interpolation
        transform: Transform | DeviceTransform
        if augmented and self.augment_on_device:
            transform = DeviceTransform(*settings)
        else:
            transform = make_transform(*settings, keep_bytes=True)
        read = self._reading(augmentation.min_crop_area)
        return ShardedImages(images, transform, rank_info, not augmented, read)

    def example(self, images: Sequence[cutting.Labelled]) -> Tensor | None:
        """Return the first of `images` as evaluation sees it, if there is one."""
        if not images:
            return None
        size, fraction = self.image_size, self.crop_fraction
        transform = make_transform(size, fraction, interpolation=self.interpolation)
        return transform(self._reading()(images[0][0].image))

    def validation_images(self, split: cutting.TaskSplit) -> Sequence[cutting.Labelled]:
        """Return the images that may steer a task's training. They are never test images."""
        if self.monitor_fraction or not self.validation_fraction:
            return split.monitored
        # A set that several tasks share may hold classes that this one does not train.
        classes = set(split.task.classes)
        return [x for x in split.evaluation if x[1] in classes]

    @property
    def has_validation(self) -> bool:
        return bool(self.monitor_fraction or self.validation_fraction)

    @property
    def augments(self) -> bool:
        """Whether a training image can differ at all from the same image in evaluation."""
        return self.augmentation.changes_images or self.augment_on_device

    @property
    def _leaves_out_repeats(self) -> bool:
        # Told its task, an image may mean something else in each. Data sets may recur on purpose.
        return self.extension and self.scenario != "task" and not self.datasets

    def _learned_splits(self, record: ImageRecord) -> list[cutting.TaskSplit]:
        tasks = record.tasks
        for start in range(len(tasks)):
            with suppress(UserError):
                splits = cutting.number_tasks(self.portions, self.scenario, tasks[:start])
                splits = splits[: len(tasks) - start]
                if [x.task for x in splits] == tasks[start : start + len(splits)]:
                    return splits
        raise UserError("This stream's tasks and classes are not those that the model has learned.")

    def _read(
        self,
        reader: Reader | ImageSource,
        root: Path,
        scenario: Scenario,
        named: Reader | ImageSource,
        track: Track,
    ) -> Catalog:
        """List `root`. A `named` data set may lie in folders, and so have another reader."""
        catalog = read_source(reader, root, scenario, self.vtab_split, track, self.layout)
        return catalog.as_official() if self.official_split or is_benchmark(named) else catalog

    def _reading(self, min_crop_area: float | None = None) -> Reading:
        least = least_side(self.image_size, self.crop_fraction, min_crop_area)
        side = least if min_crop_area else round(self.image_size / self.crop_fraction)
        decoding = least if self.reduced_decoding else None, self.stretch_deep_images
        return Reading(*decoding, self.framing, side, self.interpolation)

    def _cut_new_images(self, splitter: Splitter, track: Track) -> list[cutting.TaskSamples]:
        """Cut one source into tasks. An extension leaves out what the model has had."""
        catalog = self.catalog(track)
        if catalog.pretrained:
            raise UserError(
                f"{self.source} has no images to train on, so list it in data.datasets."
            )
        if self.extension and self.split_by_content:
            self.edited_classes = present_names(
                catalog.train, self.record, self.root, track, self.restore_classes
            )
            catalog = catalog.renamed(self.edited_classes)
            if not catalog.classes:
                return []
        order = ClassOrder(self.class_order, self.class_order_seed, self.max_classes)
        classes = order.of(catalog.classes)
        catalog = splitter.deduplicated(catalog.only(classes))
        portions = self._cut(catalog, classes, splitter)
        # Under a cap, other images take the place of those that are left out.
        while self._leaves_out_repeats and self.record:
            splitter.identify(cutting.samples_of(portions))
            repeated = self.record.repeated(portions, frees_held_out=not self.test_fraction)
            unreadable: set[str] = set()
            # A file that an earlier run has skipped may be all that is left of its class.
            if self.skip_unreadable and self.repeated and not repeated:
                unreadable = of_unreadable_classes(portions, self.root, track)
            if not (repeated or unreadable):
                break
            self.repeated |= repeated
            self._skipped_early |= unreadable
            remaining = catalog.without(self.repeated.keys() | self._skipped_early)
            with without_notes():
                portions = self._cut(remaining, classes, splitter.anew())
        return portions

    def _cut(
        self, catalog: Catalog, classes: list[str], splitter: Splitter
    ) -> list[cutting.TaskSamples]:
        catalog = splitter.split(catalog, self.root)
        if self.repeated:
            remaining = set(catalog.classes)
            if not (classes := [x for x in classes if x in remaining]):
                return []
        own_tasks = catalog.lists_tasks or (self.scenario == "task" and catalog.domains)
        if self.scenario == "domain" or own_tasks:
            self._refuse(_SIZES, "the data has its own tasks or domains")
            return cutting.cut_by_domain(catalog, classes, self.num_tasks)
        num_tasks = self.num_tasks or (1 if self.extension else None)
        sizes = self.first_task_classes, self.classes_per_task
        return cutting.cut_by_class(catalog, classes, num_tasks, *sizes)

    def _mix(self, splitter: Splitter, seed: int, track: Track) -> list[cutting.TaskSamples]:
        """Make tasks of several data sets."""

        def read(spec: DatasetSpec) -> tuple[Catalog, Path]:
            source, folder = locate(spec.source, self.root, spec.name, spec.path)
            return self._read(source, folder, "class", spec.source, track), folder

        wholes = mixing.read_wholes(self.datasets, read, splitter, self.scenario == "domain")
        if self.extension and self.split_by_content:
            samples = [sample for _, whole in wholes for sample in whole.train]
            self.edited_classes = present_names(
                samples, self.record, self.root, track, self.restore_classes
            )
            wholes = mixing.with_class_names(wholes, self.edited_classes)
        if self.borrowed_percent:
            wholes = mixing.borrow(wholes, self.borrowed_percent, self.pure_datasets, seed)
        portions = mixing.arrange(wholes, self.split_seed, seed if self.shuffle_tasks else None)
        if self.num_tasks is not None and self.num_tasks > len(portions):
            raise UserError(
                f"data.num_tasks is {self.num_tasks}, but data.datasets make only {len(portions)} "
                "task(s). Set it to null for all of them."
            )
        if unused := portions[self.num_tasks or len(portions) :]:
            names = listing(x.name for x in unused)
            logger.info("data.num_tasks is %d, so these tasks stay out: %s", self.num_tasks, names)
        return portions[: self.num_tasks]

    def _refuse(self, keys: Sequence[str], when: str) -> None:
        for key in keys:
            if getattr(self, key) is not None:
                raise UserError(f"data.{key} cannot be used when {when}.")

    def _check_datasets(self) -> None:
        of_classes = (*_SIZES, "class_order_seed", "class_order", "max_classes")
        self._refuse(of_classes, "tasks are whole data sets")
        if self.borrowed_percent and not any(spec.family for spec in self.datasets):
            raise UserError("data.borrowed_percent needs data sets that have a `family`.")
        if self.scenario == "task" and (
            self.borrowed_percent or any(x.repeats > 1 or x.label_space for x in self.datasets)
        ):
            raise UserError(
                "In a task-incremental stream each class belongs to one task, so there can be no "
                "`repeats`, `label_space` or data.borrowed_percent."
            )
