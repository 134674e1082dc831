"""Finds configs, on disk or bundled, and follows their `extends`."""

from functools import cache
from pathlib import Path
from typing import Any

from cl_lightning.config.variables import expand_variables
from cl_lightning.config.yaml_files import read_yaml
from cl_lightning.core.configured import split_entry
from cl_lightning.core.errors import UserError, did_you_mean
from cl_lightning.runs.migrations import upgrade_config

_PACKAGE = Path(__file__).resolve().parents[1]
#: Inside the package in a wheel, and beside it in a checkout.
BUNDLED = (_PACKAGE if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent) / "experiments"
_STUDIES = BUNDLED / "studies"


@cache
def bundled_configs() -> dict[str, Path]:
    """Return the bundled configs by name, such as "small/nme"."""
    paths = set(BUNDLED.rglob("*.yaml")) - set(bundled_studies().values())
    ordered = sorted(paths, key=lambda path: (len(path.parts), path))
    return {path.relative_to(BUNDLED).with_suffix("").as_posix(): path for path in ordered}


def bundled_studies() -> dict[str, Path]:
    """Return the bundled study files by name, such as "studies/evoprompt"."""
    return {f"studies/{path.stem}": path for path in sorted(_STUDIES.glob("*.yaml"))}


def summary_of(path: Path) -> str:
    """Describe a bundled config by its first line."""
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def method_of(path: Path) -> str | None:
    """Return the name of the method that a config trains. An overlay has none."""
    for layer in reversed(read_layers(path)):
        class_path, _ = split_entry(layer.get("model") or {}, "model")
        if class_path:
            return class_path.rpartition(".")[2]
    return None


def find_config(name: str, beside: Path = Path(), study: bool = False) -> Path:
    """Find a config or a study file on disk, or else among the bundled ones."""
    path = beside / Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    bundled = bundled_studies() if study else bundled_configs()
    short = Path(name).as_posix().removeprefix("experiments/").removesuffix(".yaml")
    if short in bundled:
        return bundled[short]
    if not study and short in bundled_studies():
        raise UserError(f"'{name}' is a study. Run it with `cl-lightning study`.")
    if study and short in bundled_configs():
        raise UserError(f"'{name}' is a config, not a study. Run it with `cl-lightning fit`.")
    nearby = [str(Path(name).with_name(file.name)) for file in path.parent.glob("*.y*ml")]
    hint = did_you_mean(name, nearby) or did_you_mean(short, bundled)
    raise UserError(
        f"The {'study' if study else 'config'} '{name}' is neither a file nor bundled.{hint} "
        "`cl-lightning list` shows the bundled ones."
    )


def read_layers(path: Path, within: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """Read a config: first the files under its `extends` key, in order, and then its own keys."""
    if path.resolve() in within:
        raise UserError(f"{path} extends itself, by way of {within[-1]}.")
    config = upgrade_config(read_yaml(path), path)
    if not is_written_by_a_run(path):  # A run records what it used, so its values are literal.
        config = expand_variables(config, path)
    bases = config.pop("extends", None) or []
    bases = bases if isinstance(bases, list) else [bases]
    layers = []
    for base in bases:
        base_path = find_config(str(base), beside=path.parent)
        layers += read_layers(base_path, (*within, path.resolve()))
    return [*layers, config]


def is_written_by_a_run(config: Path) -> bool:
    """Tell whether a config is the one that a run has written into its folder."""
    return config.name == "config.yaml" and config.with_name("last.ckpt").is_file()
