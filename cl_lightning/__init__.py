"""Rehearsal-free continual learning on a frozen pretrained ViT, with PyTorch Lightning.

The names in `__init__.pyi` are the public API. Configs and checkpoints refer to classes by them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
