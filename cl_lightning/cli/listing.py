"""`cl-lightning list`."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import cl_lightning
from cl_lightning.cli.flags import Flag
from cl_lightning.core.errors import UserError


def list_bundled(
    words: Annotated[
        Sequence[str], Flag("Show only what has all of these words, such as: l2p cifar.", "WORD")
    ] = (),
    /,
) -> None:
    """List the bundled configs by method, the studies, the methods and the backbone presets."""
    sections = {title: _matching(title, rows, words) for title, rows in _sections().items()}
    blocks = [_as_text(title, rows) for title, rows in sections.items() if rows]
    if not blocks:
        raise UserError(f"No config, study, method or backbone matches '{' '.join(words)}'.")
    print("\n\n".join(blocks))


def shipped_methods() -> list[Any]:
    """Import the methods that the package exports, without their bases."""
    methods = []
    for name in sorted(cl_lightning.__all__):
        cls = getattr(cl_lightning, name)
        is_method = isinstance(cls, type) and issubclass(cls, cl_lightning.Method)
        if is_method and ".bases." not in cls.__module__:
            methods.append(cls)
    return methods


def _sections() -> dict[str, dict[str, str]]:
    """Return each section's names with their descriptions, by its title."""
    from cl_lightning.backbone.loading.published import PRESETS, PUBLISHED
    from cl_lightning.config.files import bundled_configs, bundled_studies, method_of, summary_of

    by_method: dict[str, dict[str, str]] = defaultdict(dict)
    others: dict[str, str] = {}
    for name, path in bundled_configs().items():
        method = method_of(path)
        rows = others if method is None else by_method[method]
        rows[name] = summary_of(path)

    sections = {}
    for method_name in sorted(by_method, key=str.lower):
        sections[f"Configs of {method_name} (--config NAME)"] = by_method[method_name]
    sections["Data sets and overlays (a further --config NAME)"] = others
    sections["Studies (study --config NAME)"] = {
        name: summary_of(path) for name, path in bundled_studies().items()
    }
    sections["Methods (--model NAME)"] = {
        method.__name__: (inspect.getdoc(method) or "").partition("\n")[0]
        for method in shipped_methods()
    }
    published = {name: file.url for name, file in PUBLISHED.items()}
    sections["Backbone presets (--model.backbone NAME)"] = PRESETS | published
    return sections


def _matching(title: str, rows: Mapping[str, str], words: Sequence[str]) -> dict[str, str]:
    matching = {}
    for name, description in rows.items():
        text = f"{title} {name} {description}".lower()
        if all(word.lower() in text for word in words):
            matching[name] = description
    return matching


def _as_text(title: str, rows: Mapping[str, str]) -> str:
    width = max(map(len, rows))
    lines = [f"  {name:<{width}}  {description}" for name, description in rows.items()]
    return "\n".join([title, *lines])
