"""HiDe-Prompt's router, which scores classes from the unprompted feature."""

from typing import Literal

from torch import Tensor, nn

from cl_lightning.nn.head import GrowingHead, normal_init

RouterBranch = Literal["mlp", "deep", "none"]


class Router(nn.Module):
    """r(u) = W_c LN(u + branch(u)) + b_c, [N, D] → [N, classes].

    Args:
        width: D.
        branch: "mlp" is D → 2D → D. "deep" is D → 4D → 4D → D. "none" leaves a linear layer.
    """

    def __init__(self, width: int, branch: RouterBranch) -> None:
        super().__init__()
        self.branch = None if branch == "none" else _branch(width, branch)
        self.norm = nn.Identity() if branch == "none" else nn.LayerNorm(width)
        self.head = GrowingHead(width, init="normal")

    def trunk_parameters(self) -> list[nn.Parameter]:
        """Return all parameters but the head's."""
        return [value for name, value in self.named_parameters() if not name.startswith("head.")]

    def forward(self, queries: Tensor) -> Tensor:
        hidden = queries if self.branch is None else queries + self.branch(queries)
        return self.head(self.norm(hidden))


def _branch(width: int, branch: RouterBranch) -> nn.Module:
    hidden = (2 if branch == "mlp" else 4) * width
    middle = [] if branch == "mlp" else [_linear(hidden, hidden), nn.LayerNorm(hidden)]
    return nn.Sequential(_linear(width, hidden), nn.GELU(), *middle, _linear(hidden, width))


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return normal_init(nn.Linear(inputs, outputs))
