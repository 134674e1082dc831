"""A simulated second device, on which the slips that a GPU would refuse fail on a CPU too.

Its tensors are ordinary ones whose storage carries a mark, so views and parameters inherit it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

#: Of the type "cpu", so that Lightning and autocast need no stand-ins.
DEVICE = torch.device("cpu", 1)

_MARK = "is_on_the_second_device"
#: They cross devices, or compare tensors without reading them.
_MAY_MIX = ("copy_", "_has_compatible_shallow_copy_type", "is_set_to", "expand_as", "view_as")
_INDEXING = ("__getitem__", "__setitem__", "index_put_", "index_put")
_NEED_THE_HOST = ("numpy", "__array__")


class SecondDevice(TorchFunctionMode):
    """While this is entered, `DEVICE` is apart from the CPU, by CUDA's rules.

    Like Apple's GPU, it also has no float64.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return _attribute(function.__self__.__name__, args[0], function(*args))  # type: ignore[attr-defined]
        if name in ("__set__", "untyped_storage", *_MAY_MIX):
            return function(*args, **kwargs)
        inputs = list(tensors_in([args, kwargs]))
        target = _target(name, args, kwargs)
        if target is None:
            target = any(map(is_on_device, inputs))
            if target:
                _check(name, args, kwargs, inputs)
        if target and isinstance(kwargs.get("generator"), torch.Generator):
            raise AssertionError(f"{name} draws on the device from a generator of the CPU.")
        result = function(*args, **kwargs)
        if name == "_parse_to":
            return result
        for output in tensors_in(result):
            if target and output.dtype == torch.float64:
                raise AssertionError(
                    f"{name} makes a float64 tensor on the device, which Apple's GPU cannot hold. "
                    "Call .cpu() before .double(), and .float() before going back."
                )
            if not any(_share_storage(output, tensor) for tensor in inputs):
                setattr(output.untyped_storage(), _MARK, target)
            elif output is result and is_on_device(output) != target:
                result = output.clone()
                setattr(result.untyped_storage(), _MARK, target)
        return result


def is_on_device(tensor: Tensor) -> bool:
    """Tell whether a tensor is on `DEVICE`."""
    return getattr(tensor.untyped_storage(), _MARK, False)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and dictionaries."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def _share_storage(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def _attribute(name: str, tensor: Tensor, value: Any) -> Any:
    if not is_on_device(tensor):
        return value
    if name == "grad" and value is not None:  # Autograd makes it out of this mode's sight.
        setattr(value.untyped_storage(), _MARK, True)
    return {"device": DEVICE, "is_cpu": False}.get(name, value)


def _target(name: str, args: Any, kwargs: Mapping[str, Any]) -> bool | None:
    """Tell whether a call asks for its result on the device. None if it names no place."""
    if name == "cpu":
        return False
    places = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
    for place in places:
        if isinstance(place, Tensor):
            return is_on_device(place)
        if isinstance(place, str | torch.device):
            return torch.device(place) == DEVICE
    return is_on_device(args[0]) if name.startswith("new_") else None


def _check(name: str, args: Any, kwargs: Mapping[str, Any], inputs: list[Tensor]) -> None:
    """Refuse a call with a tensor on the device, if CUDA would."""
    if name in _NEED_THE_HOST:
        raise AssertionError("A tensor on the device cannot become a NumPy array. Call .cpu().")
    if name == "scaled_dot_product_attention":
        wanted = [tensor.requires_grad for tensor in inputs]
        if any(wanted[3:]) and not any(wanted[:3]):
            raise AssertionError("Fused attention cannot give a gradient of its mask alone.")
    if name in _INDEXING:
        parts = args[1] if isinstance(args[1], tuple) else args[1:2]
        if name == "__setitem__" and not any(isinstance(part, Tensor | list) for part in parts):
            return  # To assign to a slice is to copy.
        inputs = list(tensors_in([args[0], args[2:]]))  # The device takes indices from the CPU.
    # A single number on the CPU may take part, but cannot take the result.
    written = name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor)
    for tensor in inputs:
        takes_result = written and tensor is args[0]
        if not is_on_device(tensor) and (tensor.ndim > 0 or takes_result):
            raise AssertionError(
                f"{name} mixes devices: a tensor of shape {list(tensor.shape)} is on the CPU."
            )
