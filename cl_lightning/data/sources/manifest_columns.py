"""Which of a manifest's columns holds what."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.data.sources.split_names import split_called, split_mentioned

logger = logging.getLogger(__name__)

COLUMNS = ("path", "label", "split", "task", "domain")
#: Other names for two of them, without case and separators. Of paths, the first is preferred.
_PATHS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagename", "imagefile"),
    *("image", "img", "imageid", "imgid", "id"),
)
_LABELS = ("class", "classname", "category", "labels", "labelname", "target")
_SPLITS = ("subset", "set", "phase", "fold", "partition", "usage", "datasplit", "splitname")
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class ManifestLayout:
    """The data module's settings of the same names."""

    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    image_folder: str | None = None
    image_suffix: str | None = None
    encoding: str | None = None

    def header_rank(self, cells: Sequence[str]) -> int:
        """Say how much a row looks like the header: 0 if it has no column of paths."""
        names = [_plain(x) for x in cells if x]
        paths = [_plain(self.path_column)] if self.path_column else _PATHS
        labels = [_plain(self.label_column)] if self.label_column else ["label", *_LABELS]
        if len(names) < 2 or not set(paths) & set(names):
            return 0
        return 1 + 2 * bool(set(labels) & set(names)) + (paths[0] in names)


class Columns:
    """Reads a row's cells by their meaning, as settled from the header and all the `rows`."""

    def __init__(
        self, file: Path, header: list[str], rows: Sequence[list[str]], layout: ManifestLayout
    ) -> None:
        self.file, self.header, self.rows = file, header, rows
        self.names = names = [_plain(x) for x in header]
        if twice := [name for name in COLUMNS if names.count(name) > 1]:
            raise UserError(f"{file} has two columns called '{twice[0]}'.")
        self.places = {name: names.index(name) for name in COLUMNS if name in names}
        for name in COLUMNS[:3]:
            if given := getattr(layout, f"{name}_column"):
                self.places = {k: x for k, x in self.places.items() if names[x] != _plain(given)}
                self.places[name] = self._place_of(given, name)
        if "path" not in self.places:
            self.places["path"] = next(names.index(x) for x in _PATHS if x in names)
        # Passed over as an extra column, a misspelt `split` would train on test images.
        for name in (x for x in COLUMNS[2:] if x not in self.places):
            if near := [header[x] for x in self._others() if _is_slip(names[x], name)]:
                raise UserError(
                    f"{file} has a column '{near[0]}'.{did_you_mean(near[0], [name])} "
                    "If not, give it a name that differs more."
                )
        if "split" not in self.places:
            self._find_split()
        #: The columns of a one-hot label.
        self.hot: list[int] = []
        if "label" not in self.places:
            self._find_label()
        self.rows = ()  # They are freed one by one as they are read.

    def read(self, cells: list[str]) -> dict[str, str]:
        """Return a row's cells under the names of `COLUMNS`. A one-hot row may have "labels"."""
        row = {name: cells[place] for name, place in self.places.items() if place < len(cells)}
        if hot := [self.header[x] for x in self.hot if cells[x : x + 1] == ["1"]]:
            row["labels" if hot[1:] else "label"] = listing(hot)
        if (truth := _TRUTHS.get(row.get("split", "").lower())) is not None and (
            split := split_mentioned(self.header[self.places["split"]])
        ):
            row["split"] = split if truth else "test" if split == "train" else "train"
        return row

    def _place_of(self, given: str, name: str) -> int:
        if _plain(given) not in self.names:
            raise UserError(
                f"data.{name}_column is '{given}', but {self.file} has the columns "
                f"{listing(self.header, limit=20)}.{did_you_mean(given, self.header)}"
            )
        return self.names.index(_plain(given))

    def _others(self) -> list[int]:
        return [x for x, name in enumerate(self.header) if name and x not in self.places.values()]

    def _values(self, place: int) -> set[str]:
        return {cells[place] for cells in self.rows if cells[place : place + 1]} - {""}

    def _find_split(self) -> None:
        """Know a column of splits by what it holds, or else ask about one by its name."""
        for place in (x for x in self._others() if self.names[x] not in _LABELS):
            if len(values := self._values(place)) <= 6:
                split_of = split_mentioned if self.names[place] in _SPLITS else split_called
                splits = [split_of(x) for x in values]
                if 2 * splits.count(None) < len(splits) and {"test", "val"} & set(splits):
                    logger.info("The column '%s' is read as the split.", self.header[place])
                    self.places["split"] = place
                    return
        for place in self._others():
            name = self.header[place]
            flags = split_mentioned(name) and "label" in self.places
            if (self.names[place] in _SPLITS or flags) and len(self._values(place)) > 1:
                logger.warning(
                    "The column '%s' of %s is ignored, so any row may train. If it holds rows out, "
                    "pass --data.split_column '%s', with the values train and test.",
                    *(name, self.file, name),
                )

    def _find_label(self) -> None:
        others = self._others()
        named = [x for x in others if self.names[x] in _LABELS]
        binary = [] if named else [x for x in others if self._values(x) <= {"0", "1"}]
        # Beside other columns, flags count as a label only if each row sets exactly one.
        ones = (sum(cells[x : x + 1] == ["1"] for x in binary) for cells in self.rows)
        if binary[1:] and (binary == others or all(count == 1 for count in ones)):
            self.hot = binary
        elif len(named or others) == 1:
            [self.places["label"]] = named or others
            logger.info("The column '%s' is read as the label.", self.header[self.places["label"]])
        else:
            raise UserError(
                f"{self.file} has no column 'label'. Name one with --data.label_column; it has: "
                f"{listing(self.header, limit=20)}."
            )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _is_slip(typed: str, name: str) -> bool:
    return typed == f"{name}s" or sorted(typed) == sorted(name)
