"""A batch of images that carries its keys into the feature cache."""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor

from cl_lightning.core import internals


class KeyedImages(Tensor):
    """Images [N, 3, S, S], with what lets the backbone find their features without a pass.

    Whatever is computed from them is an ordinary tensor, and so is a copy. A method therefore gets
    cached features by handing its images to the backbone as they came, and in no other way.

    Attributes:
        hashes: A hash of each image's pixels. It is empty for augmented images.
        recurring: Whether the images come again after later tasks, as evaluation images do.
        queries: What stands for their raw class tokens, [N, D], if that is known already.
        keyed_version: The number of changes in place that the pixels had when they got their keys.
    """

    __torch_function__ = internals.PLAIN_RESULTS

    hashes: tuple[str, ...]
    recurring: bool
    queries: Tensor | None
    keyed_version: int

    @classmethod
    def wrap(
        cls,
        pixels: Tensor,
        hashes: Sequence[str] = (),
        recurring: bool = False,
        queries: Tensor | None = None,
    ) -> Self:
        """Attach keys to a tensor. No pixel is copied."""
        images = pixels.as_subclass(cls)
        images.hashes, images.recurring, images.queries = tuple(hashes), recurring, queries
        images.keyed_version = internals.version_of(images)
        return images

    @property
    def pixels(self) -> Tensor:
        """The same images without their keys."""
        return self.as_subclass(Tensor)

    @property
    def keys_hold(self) -> bool:
        """False once the pixels have been changed in place, or need a gradient."""
        return internals.version_of(self) == self.keyed_version and not self.requires_grad

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)
