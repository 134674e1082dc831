"""Every exported method is held to the contract. A new one joins by being exported."""

from cl_lightning import NME, Contract, EvoPrompt, FineTuning, JointTraining, LinearProbe
from cl_lightning.cli.listing import shipped_methods

# Where the paper's settings do not suit 17 images a task.
SETTINGS = {
    EvoPrompt: {"arguments": {"epochs": 4, "lr": 0.01}},
    LinearProbe: {"arguments": {"epochs": 3}},
    FineTuning: {"arguments": {"epochs": 3, "lr": 3e-4}, "tunes_backbone": True},
    JointTraining: {"arguments": {"epochs": 3, "lr": 1e-3}, "tunes_backbone": True},
    NME: {},
}

for method in shipped_methods():
    name = f"Test{method.__name__}"
    globals()[name] = type(name, (Contract,), {"method": method, **SETTINGS.get(method, {})})
