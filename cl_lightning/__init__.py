"""Rehearsal-free continual learning on a frozen pretrained ViT, with PyTorch Lightning.

The names in `__init__.pyi` are the public API. Configs and checkpoints refer to classes by them.
"""

from importlib import import_module

import lazy_loader

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        import_module("cl_lightning.core.preload")
    return _find(name)
