"""AdaPromptCL's bank: a prompt and a key for each set of tasks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.methods.adapromptcl.grouping import Group, Grouping
from cl_lightning.nn.attachments.block_modules import Tensors

_SETS = ("groups", "neighbourhoods", "reserved", "trained")


def representation(prompt: Tensor) -> Tensor:
    """Return s: a warmed-up prompt [..., D], averaged to [D] and scaled to unit length."""
    return F.normalize(prompt.flatten(0, -2).mean(0), dim=0)


class GroupBank(nn.Module):
    """Entries by set of tasks, with the grouping that says which are active.

    An entry holds the prefixes "k" and "v", [B, L, D], and the "key", [D]. Which entries exist
    depends on the data, so a state dict brings its own.

    Attributes:
        warm: W, the entry of the present task's warm-up.
        representations: s for each task, [T, D].
    """

    representations: Tensor

    def __init__(self, template: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.grouping = Grouping()
        self.warm = _copy(template)
        self.entries = nn.ModuleDict()
        self.register_buffer("representations", torch.zeros(0, len(template["key"])))
        self.register_load_state_dict_pre_hook(GroupBank._take_entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, tasks: Group) -> dict[str, nn.Parameter]:
        """Return a set's entry. The empty set stands for W, from which a new group starts."""
        return dict((self.entries[_name(tasks)] if tasks else self.warm).named_parameters())

    def __setitem__(self, tasks: Group, entry: Mapping[str, Tensor]) -> None:
        """Store a copy of an entry."""
        self.entries[_name(tasks)] = _copy(entry)

    def keep(self, sets: Collection[Group]) -> None:
        """Drop all other entries."""
        for name in self.entries.keys() - set(map(_name, sets)):
            del self.entries[name]

    def stacked(self, sets: Sequence[Group]) -> Tensors:
        """Return the entries of these sets, [M, ...]."""
        return {part: torch.stack([self[x][part] for x in sets]) for part in self[()]}

    def get_extra_state(self) -> Tensor:
        """Encode the grouping: rows of (kind, whether each task is a member), then `contested`."""
        tasks = range(len(self.representations))
        rows = [
            [kind, *(task in members for task in tasks)]
            for kind, name in enumerate(_SETS)
            for members in getattr(self.grouping, name)
        ]
        rows.append([self.grouping.contested, *(0 for _ in tasks)])
        return torch.tensor(rows, dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        *rows, (contested, *_) = state.tolist()
        groups, neighbourhoods, reserved, trained = (
            tuple(tuple(t for t, x in enumerate(row[1:]) if x) for row in rows if row[0] == kind)
            for kind in range(len(_SETS))
        )
        self.grouping = Grouping(groups, neighbourhoods, reserved, trained, bool(contested))

    def _take_entries(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        start = f"{prefix}entries."
        names = [x.removeprefix(start).partition(".")[0] for x in state_dict if x.startswith(start)]
        self.entries = nn.ModuleDict({name: _copy(self[()]) for name in dict.fromkeys(names)})


def _name(tasks: Group) -> str:
    return "_".join(map(str, tasks))


def _copy(entry: Mapping[str, Tensor]) -> nn.ParameterDict:
    return nn.ParameterDict(
        {name: nn.Parameter(x.detach().clone(), requires_grad=False) for name, x in entry.items()}
    )
