"""What people call their splits."""

import re
from typing import Literal

Split = Literal["train", "test", "val"]
#: The splits that do not train. If there are both, the first is evaluated.
HELD_OUT: tuple[Split, ...] = ("test", "val")

_WORDS: dict[Split, str] = {
    "train": "train|training|trn",
    "test": "test|testing|tst",
    "val": "val|valid|validate|validation|dev|eval|evaluation|holdout|heldout",
}
_FILLER = "(?:sets?|data|dataset|images?|imgs?|split)?"


def split_called(name: str) -> Split | None:
    """Return the split that a name says and no more, as "Training" and "test_set" do."""
    letters = re.sub(r"[\W\d_]", "", name.lower())
    for split, words in _WORDS.items():
        if re.fullmatch(f"({words}){_FILLER}", letters):
            return split
    return None


def split_mentioned(name: str) -> Split | None:
    """Return the one split that a word of a name says, as in "seg_train" or "PublicTest"."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    found = {split_called(word) for word in (name, *words)} - {None}
    return found.pop() if len(found) == 1 else None
