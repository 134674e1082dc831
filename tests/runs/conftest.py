import pytest

from cl_lightning.contract.tiny import write_colours


@pytest.fixture
def fit(cli, config):
    """Fit NME into ./run, with further flags."""
    return lambda *flags: cli("fit", "--config", config, "--model=NME", *flags)


@pytest.fixture
def extend(cli, tmp_path):
    """Extend a run by one class, into ./next unless the flags name another folder."""
    more = write_colours(tmp_path / "more", [6])

    def run(source, *flags):
        own = [f"--ckpt_path={source}", f"--data.root={more}", "--trainer.default_root_dir=next"]
        return cli("extend", *own, *flags)

    return run
