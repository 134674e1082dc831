"""Tensors that stand beside, or in for, the backbone's own."""

from collections.abc import Mapping

from torch import Tensor, nn


class WeightSet(nn.Module):
    """Trainable copies of tensors, under names that may hold dots."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_parameter(name.replace(".", "/"), nn.Parameter(tensor.detach().clone()))

    def tensors(self) -> dict[str, nn.Parameter]:
        return {name.replace("/", "."): tensor for name, tensor in self.named_parameters()}


class RunningAverage(nn.Module):
    """An exponential moving average of tensors. It is state, and no optimiser's parameter."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().clone())

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def update(self, tensors: Mapping[str, Tensor], decay: float) -> None:
        for name, average in self.named_buffers():
            average.lerp_(tensors[name].detach(), 1 - decay)
