"""AdaPromptCL's bank: a prompt and a key for each set of tasks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.methods.adapromptcl.grouping import Group, Grouping
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.stored_state import below

#: The empty set stands for W, the entry of the warm-up, from which a new group starts.
WARM_ENTRY: Group = ()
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
        """Return a set's entry."""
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
        stacked = {}
        for part in self.warm:
            stacked[part] = torch.stack([self[tasks][part] for tasks in sets])
        return stacked

    def get_extra_state(self) -> Tensor:
        """Encode the grouping: rows of (kind, whether each task is a member), then `contested`."""
        num_tasks = len(self.representations)
        rows = []
        for kind, name in enumerate(_SETS):
            for members in getattr(self.grouping, name):
                is_member = [task in members for task in range(num_tasks)]
                rows.append([kind, *is_member])
        rows.append([self.grouping.contested] + [0] * num_tasks)
        return torch.tensor(rows, dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        *rows, last_row = state.tolist()
        sets: dict[str, list[Group]] = {name: [] for name in _SETS}
        for kind, *is_member in rows:
            sets[_SETS[kind]].append(tuple(task for task, flag in enumerate(is_member) if flag))
        self.grouping = Grouping(
            groups=tuple(sets["groups"]),
            neighbourhoods=tuple(sets["neighbourhoods"]),
            reserved=tuple(sets["reserved"]),
            trained=tuple(sets["trained"]),
            contested=bool(last_row[0]),
        )

    def _take_entries(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """Make an entry for each set that a stored state has."""
        self.entries = nn.ModuleDict()
        for key in below(state_dict, f"{prefix}entries."):
            name = key.partition(".")[0]
            if name not in self.entries:
                self.entries[name] = _copy(self[WARM_ENTRY])


def _name(tasks: Group) -> str:
    return "_".join(map(str, tasks))


def _copy(entry: Mapping[str, Tensor]) -> nn.ParameterDict:
    return nn.ParameterDict(
        {
            name: nn.Parameter(tensor.detach().clone(), requires_grad=False)
            for name, tensor in entry.items()
        }
    )
