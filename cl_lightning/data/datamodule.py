"""The data module: a source, cut into a stream of tasks."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from lightning.pytorch import LightningDataModule

from cl_lightning.core.configured import Configured
from cl_lightning.core.errors import UserError, check_choice, check_range, listing
from cl_lightning.core.task import Scenario
from cl_lightning.data import streams
from cl_lightning.data.catalog import Catalog, Sample, draw_per_class, hold_out
from cl_lightning.data.images import find_faults
from cl_lightning.data.loading import DealtImages, GlobalBatches, ImageLoader, Seat
from cl_lightning.data.sources.cub200 import read_cub200
from cl_lightning.data.sources.digits import read_digits
from cl_lightning.data.sources.five_datasets import read_five_datasets
from cl_lightning.data.sources.folder import read_folder
from cl_lightning.data.sources.imagenet_r import read_imagenet_r
from cl_lightning.data.sources.packed import read_cifar100
from cl_lightning.data.transforms import Augmentation, evaluation_transform, training_transform

logger = logging.getLogger(__name__)

Source = Literal["folder", "cifar100", "imagenet_r", "cub200", "five_datasets", "digits"]
#: Wraps a long loop, given its label and length, to show progress.
Track = Callable[[Iterable[str | None], str, int], Iterable[str | None]]

DEFAULT_ROOT = Path("~/.cache/cl-lightning/data")


class TaskStreamDataModule(Configured, LightningDataModule):
    """A source of labelled images, cut into a stream of tasks.

    Args:
        source: Where the images come from.
        root: The images' folder. For a named data set it is ~/.cache/cl-lightning/data unless
            given.
        scenario: "class": tasks bring new classes. "domain": tasks bring new domains. "task":
            tasks bring new classes, and prediction is told the task.
        num_tasks: The number of tasks. If null: one per domain, or 10 for a source without domains.
        first_task_classes: The size of the first task, if it differs from the others.
        class_order_seed: Shuffles the classes. If null, they keep the source's order.
        online: Train on each image once: stages on images last one epoch.
        max_images_per_class: Keep at most this many training images of each class.
        max_test_images_per_class: Keep at most this many test images of each class.
        validation_fraction: Hold out this share of the training images, and evaluate on them in
            place of the test images, which are then never read.
        test_fraction: The share held out for testing, if the source has no test images.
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
    """

    def __init__(
        self,
        source: Source = "folder",
        root: str | Path | None = None,
        scenario: Scenario = "class",
        num_tasks: int | None = None,
        first_task_classes: int | None = None,
        class_order_seed: int | None = None,
        online: bool = False,
        max_images_per_class: int | None = None,
        max_test_images_per_class: int | None = None,
        validation_fraction: float = 0.0,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        skip_unreadable: bool = False,
        image_size: int = 224,
        crop_fraction: float = 1.0,
        mean: tuple[float, float, float] | None = None,
        std: tuple[float, float, float] | None = None,
        augmentation: Augmentation = Augmentation(),  # noqa: B008 (frozen)
        batch_size: int = 64,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        check_choice("data.source", source, Source)
        check_choice("data.scenario", scenario, Scenario)
        for name, count in {
            "num_tasks": num_tasks,
            "first_task_classes": first_task_classes,
            "max_images_per_class": max_images_per_class,
            "max_test_images_per_class": max_test_images_per_class,
            "image_size": image_size,
            "batch_size": batch_size,
        }.items():
            check_range(f"data.{name}", count, at_least=1)
        check_range("data.validation_fraction", validation_fraction, at_least=0, below=1)
        check_range("data.test_fraction", test_fraction, above=0, below=1)
        check_range("data.crop_fraction", crop_fraction, above=0, at_most=1)
        check_range("data.num_workers", num_workers, at_least=0)
        if (mean is None) != (std is None):
            raise UserError("data.mean and data.std must be given together.")
        for centre, spread in zip(mean or (), std or (), strict=True):
            check_range("data.mean", centre, at_least=0, at_most=1)
            check_range("data.std", spread, above=0)
        if source == "folder" and root is None:
            raise UserError("data.source is 'folder', so give the folder with --data.root FOLDER.")

        self.source = source
        self.root = Path(DEFAULT_ROOT if root is None else root).expanduser().absolute()
        if root is not None:
            self.init_args["root"] = self.root
        self.scenario = scenario
        self.num_tasks = num_tasks
        self.first_task_classes = first_task_classes
        self.class_order_seed = class_order_seed
        self.online = online
        self.max_images_per_class = max_images_per_class
        self.max_test_images_per_class = max_test_images_per_class
        self.validation_fraction = validation_fraction
        self.test_fraction = test_fraction
        self.split_seed = split_seed
        self.skip_unreadable = skip_unreadable
        self.image_size = image_size
        self.crop_fraction = crop_fraction
        self.mean = mean
        self.std = std
        self.augmentation = augmentation
        self.batch_size = batch_size
        self.num_workers = num_workers

        #: What `setup` finds: each task's images, how they were split, and how many were skipped.
        self.portions: list[streams.Portion] = []
        self.evaluation_split = "validation" if validation_fraction else "test"
        self.test_split: Literal["source", "seeded"] = "source"
        self.skipped_images = 0

    def setup(self, stage: str = "fit", track: Track = lambda items, *_: items) -> None:
        """List the source, cut it into `portions`, and check that their images can be read."""
        catalog = self._split(self._read_source())
        classes = streams.class_order(catalog.classes, self.class_order_seed)
        if catalog.domains or self.scenario == "domain":
            if self.first_task_classes is not None:
                raise UserError("data.first_task_classes cannot be used when tasks are domains.")
            portions = streams.cut_by_domain(catalog, classes, self.num_tasks)
        else:
            portions = streams.cut_by_class(
                catalog, classes, self.num_tasks, self.first_task_classes
            )
        self.portions = self._readable(portions, track)

    def loader(
        self,
        images: Sequence[streams.Labelled],
        seat: Seat,
        epoch_seed: Callable[[], int] | None = None,
        pin_memory: bool = False,
    ) -> ImageLoader:
        """Load a rank's share of `images`: shuffled and augmented only with an `epoch_seed`."""
        transform = (
            training_transform(self.image_size, self.crop_fraction, self.augmentation)
            if epoch_seed
            else evaluation_transform(self.image_size, self.crop_fraction)
        )
        batches = GlobalBatches(len(images), self.batch_size, epoch_seed)
        dealt = DealtImages(images, transform, seat)
        return ImageLoader(dealt, batches, self.num_workers, pin_memory)

    def _read_source(self) -> Catalog:
        readers: dict[Source, Callable[[], Catalog]] = {
            "folder": lambda: read_folder(self.root, self.scenario),
            "cifar100": lambda: read_cifar100(self.root),
            "imagenet_r": lambda: read_imagenet_r(self.root),
            "cub200": lambda: read_cub200(self.root),
            "five_datasets": lambda: read_five_datasets(self.root),
            "digits": read_digits,
        }
        return readers[self.source]()

    def _split(self, catalog: Catalog) -> Catalog:
        train, test = catalog.train, catalog.test
        if test is None:
            test, train = hold_out(train, self.test_fraction, self.split_seed, "test")
            self.test_split = "seeded"
            logger.info(
                "%s has no test folder: holding out %g%% of each class (data.split_seed %d).",
                self.root,
                100 * self.test_fraction,
                self.split_seed,
            )
        test = self._cap(test, self.max_test_images_per_class)
        if self.validation_fraction:
            test, train = hold_out(train, self.validation_fraction, self.split_seed, "validation")
        return Catalog(catalog.classes, self._cap(train, self.max_images_per_class), test)

    def _cap(self, samples: list[Sample], cap: int | None) -> list[Sample]:
        if cap is None:
            return samples
        return draw_per_class(samples, lambda _: cap, self.split_seed, "cap")[0]

    def _readable(self, portions: list[streams.Portion], track: Track) -> list[streams.Portion]:
        files = {
            sample.key: sample.image
            for portion in portions
            for sample in (*portion.train, *portion.evaluation)
            if isinstance(sample.image, Path)
        }
        found = track(find_faults(list(files.values())), "checking images", len(files))
        faults = {key: fault for key, fault in zip(files, found, strict=True) if fault}
        self.skipped_images = len(faults)
        if not faults:
            return portions
        lines = "".join(f"\n  {files[key]}: {fault}" for key, fault in faults.items())
        if not self.skip_unreadable:
            raise UserError(
                f"{len(faults)} image(s) cannot be read. Remove them, or pass "
                f"--data.skip_unreadable true:{lines}"
            )
        logger.warning("Skipping %d image(s) that cannot be read:%s", len(faults), lines)
        readable = []
        for portion in portions:
            train = [sample for sample in portion.train if sample.key not in faults]
            evaluation = [sample for sample in portion.evaluation if sample.key not in faults]
            if empty := set(portion.class_names) - {sample.class_name for sample in train}:
                raise UserError(f"No training image can be read for: {listing(sorted(empty))}.")
            readable.append(replace(portion, train=train, evaluation=evaluation))
        return readable
