"""The report as one web page, with its pictures inside and no script."""

import base64
from collections.abc import Sequence
from html import escape
from itertools import zip_longest

from cl_lightning.metrics.accuracy import mean
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png
from cl_lightning.plots.comparison import against_png, curves_png
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.tables import as_html

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>cl-lightning report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: white; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
  overflow-x: auto; }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #ddd;
  white-space: nowrap; }
th:first-child, td:first-child { text-align: left; white-space: pre; }
img { max-width: 100%; }
figure { display: inline-block; margin: 0 1rem 1rem 0; vertical-align: top; }
.run img { max-height: 26rem; }
figcaption { color: #555; font-size: .9rem; }
.warning { background: #fff4d6; border-left: 4px solid #d99a00; padding: .5rem 1rem; }
</style>
<h1>cl-lightning report</h1>"""


def as_page(groups: Sequence[Group], warnings: Sequence[str]) -> str:
    parts = [_HEAD, *(f'<p class="warning">{escape(line)}</p>' for line in warnings)]
    parts += [as_html(groups), "<p>Percent; mean ± standard deviation over the seeds.</p>"]
    measured = [group for group in groups if group.runs[0].matrix]
    if measured:
        curves = [(x.label, _mean_curve(x)) for x in measured]
        parts += ["<h2>Accuracy over tasks</h2>", _figure(curves_png(curves), "Means over seeds")]
    if finished := [group for group in groups if group.finished]:
        parts.append("<h2>Accuracy against cost</h2>")
        for name, axis in (("minutes", "minutes"), ("stored_parameters", "stored parameters")):
            points = [
                (x.label, cost, *x.figure("final_average_accuracy"))
                for x in finished
                if (cost := x.figure(name)[0])
            ]
            parts.append(_figure(against_png(points, axis), f"Final accuracy against {axis}"))
    for group in measured:
        parts.append(f'<h2>{escape(group.label)}</h2><div class="run">')
        for run in group.runs:
            matrix = accuracy_matrix_png(run.matrix, run.tasks, run.sets)
            pictures = {"accuracy matrix": matrix} | run.pictures()
            parts += [_figure(png, f"{name}, seed {run.seed}") for name, png in pictures.items()]
        parts.append("</div>")
    return "\n".join([*parts, "</html>\n"])


def _mean_curve(group: Group) -> list[float | None]:
    return [mean(list(values)) for values in zip_longest(*(run.curve() for run in group.runs))]


def _figure(png: bytes, caption: str) -> str:
    source, text = f"data:image/png;base64,{base64.b64encode(png).decode()}", escape(caption)
    return f'<figure><img src="{source}" alt="{text}"><figcaption>{text}</figcaption></figure>'
