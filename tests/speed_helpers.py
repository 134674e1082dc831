import json
from contextlib import contextmanager
from unittest import mock

import cl_lightning as cl
from cl_lightning.backbone.cache import probe_image
from cl_lightning.backbone.fixed_groups import BLANK
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.configured import describe
from tests.shipped import SETTINGS

HEADLINE = [cl.EvoPrompt, cl.HiDePrompt, cl.AdaPromptCL, cl.MEAT]
PLAIN = "--data.augmentation={min_crop_area: null, flip: 0}"


def flags_of(method, scenario=None, **changes):
    """Return the flags under which a method learns the tiny stream."""
    arguments = describe(SETTINGS[method].get("arguments", {}) | changes)
    model = json.dumps({"class_path": method.__name__, "init_args": arguments})
    scenario = scenario or ("class" if "class" in method.scenarios else "task")
    return [f"--model={model}", f"--data.scenario={scenario}"]


def real_images(images):
    """Count a pass's images, without the blanks that fill a group up, and the store's probe."""
    probe = probe_image(images.shape[-1])
    return int(((images != BLANK).flatten(1).any(1) & (images != probe).flatten(1).any(1)).sum())


@contextmanager
def counted_passes():
    """Record (images, whether a gradient was wanted, whether prompted) for each backbone pass."""
    passes, original = [], Backbone._run

    def run(self, images, attachment, rows):
        output = original(self, images, attachment, rows)
        count = real_images(images)
        passes.append((count, output.requires_grad, type(attachment) is not cl.Attachment))
        return output

    with mock.patch.object(Backbone, "_run", run):
        yield passes


def queries(passes):
    return sum(count for count, _, prompted in passes if not prompted)
