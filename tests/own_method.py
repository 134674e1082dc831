"""A user's method in two files, which tests write into the working folder and then edit."""

from pathlib import Path

METHOD = """
import cl_lightning as cl
from my_scale import SCALE


class Mine(cl.LinearProbe):
    def features(self, images):
        return SCALE * super().features(images)
"""


def write_own_method(scale=1.0, comment=""):
    Path("my_probe.py").write_text(METHOD + comment)
    Path("my_scale.py").write_text(f"SCALE = {scale}\n")
