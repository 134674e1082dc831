"""APER, which was first called ADAM."""

import torch
from torch import Tensor

from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size
from cl_lightning.methods.bases.first_task import FirstTaskMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.attachments.bottleneck import adaptformer
from cl_lightning.nn.head import cosine_confidences
from cl_lightning.readouts.means import Means


class APER(FirstTaskMethod):
    """Class means of the frozen feature joined to one that the first task has adapted.

    Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", IJCV 2024.

    Args:
        bottleneck: The adapter's width.
        dropout: The dropout inside it.
        epochs: Epochs of the first task. Later tasks train nothing.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        bottleneck: Size = 64,
        dropout: Fraction = 0.1,
        epochs: Count = 20,
        lr: Positive = 0.01,
        weight_decay: NonNegative = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            classifier=Means(),
            kind=adaptformer(bottleneck, dropout),
            epochs=epochs,
            lr=lr,
            weight_decay=weight_decay,
            callbacks=callbacks,
        )

    @property
    def feature_width(self) -> int:
        return 2 * self.backbone.width

    def features(self, images: Tensor) -> Tensor:
        """Return g(x) = [u(x) ; h(x; A)], [N, 2D]."""
        return torch.cat([self.backbone(images), self.adapted(images)], dim=1)

    def confidences(self, logits: Tensor) -> Tensor:
        return cosine_confidences(-logits.square() / 2)
