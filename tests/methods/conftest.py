import pytest

import cl_lightning as cl
from tests.helpers import checkpoint
from tests.speed_helpers import flags_of


@pytest.fixture
def fit_tasks(cli, config):
    """Train three tasks, and return the model and the state after each task."""

    def run(method, *flags, out="run", **changes):
        flags = [*flags_of(method, **changes), *flags, f"--trainer.default_root_dir={out}"]
        cli("fit", "--config", config, *flags).ok()
        model = cl.load_method(out)
        names = [f"task-00{x.index + 1}.ckpt" for x in model.tasks]
        return model, [checkpoint(out, name)["state_dict"] for name in names]

    return run
