import pytest

from tests.forking import run_in_forks


@pytest.fixture(autouse=True)
def _forks(monkeypatch):
    """The guide's test in `test_docs.py` starts its processes as a user's contract does."""
    monkeypatch.setattr("cl_lightning.contract.suite.run_in_new_processes", run_in_forks)
