"""Class means under a whitened cosine, which tune and calibrate themselves."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Positive
from cl_lightning.core.task import Task
from cl_lightning.readouts import leave_one_out
from cl_lightning.readouts.means import scatter_between
from cl_lightning.readouts.novelty import Detector

#: The shrinkages to choose from. The first wins a tie, and serves if no class has two images.
SHRINKAGES = (3.0, 1.0, 10.0, 0.3)
#: The features that each class keeps for cross-validation, and the most that one round uses.
KEPT, _VALIDATED = 64, 4096
_UNTESTED_TEMPERATURE = 0.1


@dataclass
class _Trial:
    """What leave-one-out finds under one shrinkage. The defaults hold if it cannot be run."""

    shrinkage: float
    whitening: Tensor
    noise: Tensor
    temperature: float = _UNTESTED_TEMPERATURE
    novelty_limit: float = -1.0
    accuracy: float = -1.0
    brier_score: float = 0.0


class WhitenedMeans(Detector):
    """The nearest class mean by the cosine, after whitening with the classes' shared covariance.

    Each class has its own statistics, and all else follows from them. So the result does not
    depend on how the images were cut into tasks, and a class can be removed without a trace.
    After each task, leave-one-out on up to 64 kept features a class chooses the shrinkage, a
    temperature that makes the softmax of `scores` a calibrated confidence, and the novelty's limit.

    Args:
        shrinkage: What is added to each variance, as a multiple of their mean. If null, it is
            chosen.
        removable: Keep a covariance for each class, which `remove` needs. If false, one for all.
    """

    #: For each class: its images [C], their mean [C, D], the upper half of their scatter
    #: [C, D (D + 1) / 2], and some of them [C, KEPT, D]. All features have length 1.
    counts: Tensor
    means: Tensor
    scatters: Tensor
    kept: Tensor
    #: What follows: W [D, D] with W Wᵀ = Σ⁻¹, and Σ⁻¹ μ_c over the length of μ_c W, [C, D].
    whitening: Tensor
    weights: Tensor
    #: The shrinkage, the temperature, the novelty's limit and the accuracy. The last two are −1
    #: if nothing could be left out.
    chosen: Tensor

    def __init__(self, shrinkage: Positive | None = None, removable: bool = True) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.removable = removable

    def add_task(self, task: Task) -> None:
        classes, width = self.classes, self.width
        self.grow("counts", classes, dtype=torch.int64)
        self.grow("means", classes, width)
        self.grow("scatters", classes if self.removable else 1, width * (width + 1) // 2)
        self.grow("kept", classes, KEPT, width)
        self.grow("whitening", width, width)
        self.grow("weights", classes, width)
        self.grow("chosen", 4)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        device = self.means.device
        features, labels = features.cpu().double(), labels.cpu()
        self.cpu()
        for label in labels.unique().tolist():
            units = F.normalize(features[labels == label])
            spread = units - units.mean(0)
            self._add(label, len(units), units.mean(0), (spread.T @ spread)[self._upper()], units)
        self._solve()
        self.to(device)

    def remove(self, label: int) -> None:
        if not self.removable:
            raise UserError("It was fitted with `removable` false, so its classes share one sum.")
        self._drop(label, None)

    def merge(self, label: int, into: int) -> None:
        count = int(self.counts[label])
        scatter = self.scatters[label] if self.removable else torch.zeros(())
        self._add(into, count, self.means[label], scatter, self.kept[label, :count])
        self._drop(label, into)

    def scores(self, features: Tensor) -> Tensor:
        """Return the cosines over the temperature. Their mean is taken out first, for precision."""
        return self._cosines(features, self.weights - self.weights.mean(0)) / self.chosen[1]

    def novelty(self, features: Tensor, task: Task | None = None) -> Tensor:
        return (1 - self._cosines(features.float(), self.weights).amax(1)).clamp(0, 1)

    @property
    def limit(self) -> float | None:
        return self.settings()["novelty_limit"]

    def settings(self) -> dict[str, float | None]:
        """Return what cross-validation has chosen and found."""
        names = ("shrinkage", "temperature", "novelty_limit", "cross_validated_accuracy")
        values = [None if value < 0 else float(f"{value:.7g}") for value in self.chosen.tolist()]
        return dict(zip(names, values, strict=True))

    def _cosines(self, features: Tensor, weights: Tensor) -> Tensor:
        return features @ weights.T / (features @ self.whitening).norm(dim=1, keepdim=True)

    def _upper(self) -> tuple[Tensor, ...]:
        return tuple(torch.triu_indices(self.width, self.width))

    def _add(self, label: int, count: int, mean: Tensor, scatter: Tensor, units: Tensor) -> None:
        """Pool a group of images into a class."""
        counts = torch.tensor([int(self.counts[label]), count]).double()
        means = torch.stack([self.means[label].double(), mean.double()])
        row = label if self.removable else 0
        self.scatters[row] += scatter + scatter_between(means, counts)[self._upper()]
        self.means[label] = counts @ means / counts.sum().clamp(min=1)
        # The lowest by a hash are a fair sample, whatever their order. Rounding hardly moves it.
        units = torch.cat([self.kept[label, : self.counts[label]], units.float()])
        hashes = (units.double() @ torch.arange(self.width).double().square().cos() * 100) % 1
        self.kept[label, : len(units)] = units[hashes.argsort(stable=True)[:KEPT]]
        self.counts[label] += count

    def _drop(self, label: int, into: int | None) -> None:
        buffers = ["counts", "means", "kept", "weights"]
        if self.removable:
            buffers.append("scatters")
        self.drop_class(label, into, *buffers)
        self._solve()

    def _solve(self) -> None:
        """Choose the shrinkage, and compute all that follows from the classes' statistics."""
        scatter = torch.zeros(self.width, self.width, dtype=torch.float64)
        scatter[self._upper()] = self.scatters.sum(0, dtype=torch.float64)
        variances, axes = torch.linalg.eigh(scatter, UPLO="U")
        trials = []
        for shrinkage in [self.shrinkage] if self.shrinkage else SHRINKAGES:
            shrunk = variances.clamp(min=0) + shrinkage * variances.mean() + 1e-9
            trials.append(self._cross_validate(shrinkage, whitening=axes / shrunk.sqrt()))
        # Rounded, so that noise in the last digits does not decide.
        best = min(trials, key=lambda trial: math.floor(trial.brier_score * 1e6))

        means, whitening = self.means.double(), best.whitening
        squares = (means @ whitening).square().sum(1)
        lengths = leave_one_out.true_lengths(squares, self.counts.clamp(min=1), best.noise)
        # Any square root of Σ⁻¹ would do. This one does not depend on the eigenvectors' signs.
        scale = 1 / whitening.norm(dim=0).max()
        self.whitening.copy_(scale * whitening @ axes.T)
        self.weights.copy_(scale * means @ whitening @ whitening.T / lengths[:, None])
        chosen = [best.shrinkage, best.temperature, best.novelty_limit, best.accuracy]
        self.chosen.copy_(torch.tensor(chosen))

    def _cross_validate(self, shrinkage: float, whitening: Tensor) -> _Trial:
        """Classify each kept feature as if it had not been learned."""
        trial = _Trial(shrinkage, whitening, noise=torch.zeros(()))
        counts = self.counts.clamp(min=1)
        # Slot by slot, so that each class has its turn before any has a second.
        filled = (torch.arange(KEPT)[:, None] < counts) & (counts > 1)
        slots, labels = filled.nonzero()[:_VALIDATED].T
        if not len(labels):
            return trial
        features = self.kept[labels, slots].double()
        cosines, trial.noise = leave_one_out.left_out_cosines(
            features @ whitening, labels, self.means.double() @ whitening, counts
        )
        trial.novelty_limit = leave_one_out.novelty_limit((1 - cosines.amax(1)).clamp(0, 1))
        if self.classes > 1:
            trial.temperature = leave_one_out.fit_temperature(cosines, labels)
            trial.accuracy = 100 * float((cosines.argmax(1) == labels).double().mean())
            trial.brier_score = leave_one_out.brier_score(cosines / trial.temperature, labels)
        return trial
