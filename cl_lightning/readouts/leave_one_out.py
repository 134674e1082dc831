"""Cross-validating whitened class means without fitting them again, and calibrating them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

#: The share of known images that a limit on novelty lets pass.
KEPT_AS_KNOWN = 0.95


def true_lengths(squares: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
    """Return the lengths of class means, less what sampling adds to their `squares`.

    The mean of n images is too long by `noise` / n, where `noise` is an image's expected squared
    distance from its class's true mean. Left in, that lets large classes take small ones' images.
    """
    return (squares - noise / counts).maximum(squares / 4).clamp(min=1e-30).sqrt()


def left_out_cosines(
    x: Tensor, labels: Tensor, means: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each image's cosines to the means had it not been learned, [N, C], and the noise.

    Images [N, D] and means [C, D] are whitened, so that the shrunk scatter is I. Without x, of a
    class of n images, with r = x − μ and a = n / (n − 1), that mean is x − a r and the scatter is
    I − a r rᵀ. By Sherman and Morrison, u · v then becomes u · v + k (u · r)(v · r).
    """
    own_class = labels[:, None]
    n = counts[labels, None].to(x)
    r = x - means[labels]
    a = n / (n - 1)
    k = a / (1 - a * r.square().sum(1, keepdim=True)).clamp(min=1e-9)

    def dot(u: Tensor, v: Tensor) -> Tensor:
        """Return u · v for each image, under the scatter that lacks it, [N, 1]."""
        return _row_dot(u, v) + k * _row_dot(u, r) * _row_dot(v, r)

    # The same product with all classes' means, of which only the image's own class's moves.
    own_mean = x - a * r
    along_r = r @ means.T
    products = x @ means.T + k * _row_dot(x, r) * along_r
    products = products.scatter(1, own_class, dot(x, own_mean))
    squares = means.square().sum(1) + k * along_r.square()
    squares = squares.scatter(1, own_class, dot(own_mean, own_mean))
    noise = (a * dot(r, r)).mean()
    lengths = true_lengths(squares, counts - F.one_hot(labels, len(means)), noise)
    return products / (lengths * dot(x, x).sqrt()), noise


def _row_dot(u: Tensor, v: Tensor) -> Tensor:
    return (u * v).sum(1, keepdim=True)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the T at which the top share of softmax(logits / T) best says if it is right.

    The targets are Platt's (1999), so a few answers that are all right do not make it certain.
    """
    top, chosen = logits.topk(min(logits.shape[1], 32))
    right, top = chosen[:, 0] == labels, top - top[:, :1]
    targets = torch.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(temperature: Tensor) -> Tensor:
        others = (top[:, 1:] / temperature).logsumexp(1)
        return F.binary_cross_entropy_with_logits(-others, targets.to(others))

    margin = -top[:, 1].mean() + torch.finfo(torch.float32).eps
    return float(min(margin * 2 ** torch.arange(-7, 3, 1 / 8), key=loss))


def brier_score(logits: Tensor, labels: Tensor) -> float:
    """Return the mean squared distance between the softmax and the one-hot labels."""
    shares = logits.softmax(1)
    return float((shares.square().sum(1) - 2 * shares.gather(1, labels[:, None])[:, 0] + 1).mean())


def novelty_limit(novelties: Tensor) -> float:
    """Return the limit that a further known image stays within, at the rate `KEPT_AS_KNOWN`."""
    rank = min(math.ceil(KEPT_AS_KNOWN * (len(novelties) + 1)), len(novelties))
    return float(novelties.kthvalue(rank).values)
