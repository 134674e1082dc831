"""AdaptFormer's adapter (Chen et al., NeurIPS 2022), which runs beside each block's FFN."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment, BranchName, NormName

_SCALE = 0.1


class AdaptFormer(Attachment):
    """FFN(LN(x)) + 0.1 (ReLU(x W_down + b_down) W_up + b_up), with tensors [blocks, ...]."""

    def __init__(self, tensors: Mapping[str, Tensor], dropout: float) -> None:
        self.tensors, self.dropout = tensors, dropout

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> dict[str, Tensor]:
        return {
            "w_down": torch.empty(blocks, width, size).uniform_(-(width**-0.5), width**-0.5),
            "b_down": torch.zeros(blocks, size),
            "w_up": torch.zeros(blocks, size, width),
            "b_up": torch.zeros(blocks, width),
        }

    def norm(self, block: int, name: NormName, layer: nn.Module, inputs: Tensor) -> Tensor:
        self._before_norm = inputs
        return layer(inputs)

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        if name != "mlp":
            return output
        own = {key: tensor[block] for key, tensor in self.tensors.items()}
        hidden = (self._before_norm @ own["w_down"] + own["b_down"]).relu()
        hidden = F.dropout(hidden, self.dropout, training=self.dropout > 0)
        return output + _SCALE * (hidden @ own["w_up"] + own["b_up"])
