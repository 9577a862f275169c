"""The validation curves of comparisons, as means over seeds with bands, in a PDF, SVG or PNG file."""

import textwrap
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure, SubFigure
from matplotlib.rcsetup import cycler

from seqgen.files import write_buffered
from seqgen.report.comparison import Comparison, Group

PLOT_SUFFIXES = (".pdf", ".svg", ".png")
PLOT_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * matplotlib.rcParams["axes.prop_cycle"],
    "axes.spines.right": False,
    "axes.spines.top": False,
    "pdf.fonttype": 42,  # TrueType, since many publishers refuse Type 3 fonts
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a param is text
}
WIDTH_INCHES = 5.5
AXES_HEIGHT_INCHES = 3.3
LEGEND_LINE_INCHES = 0.2
MAX_LINE_LENGTH = 60  # characters of a title or a label


class Axis(NamedTuple):
    column: str  # of a run's curve
    label: str


AXES = {
    "steps": Axis("step", "training steps"),
    "tokens": Axis("training_tokens", "training tokens"),
    "seconds": Axis("training_seconds", "training time (s)"),
}


def average_curves(group: Group, axis: Axis) -> pd.DataFrame:
    """Return for each step the mean `x` on `axis`, the `mean` and `std` of the loss, and the `seed_count`.

    A run that lacks the loss or the values of `axis` is omitted.
    """
    points = pd.concat([run.curve for run in group.runs]).reset_index(names="step")
    points_by_step = points.dropna(subset=[axis.column, "valid_loss"]).groupby("step")
    losses = points_by_step["valid_loss"]
    columns = {"x": points_by_step[axis.column].mean(), "mean": losses.mean(), "std": losses.std()}
    return pd.DataFrame(columns | {"seed_count": losses.size()})


@matplotlib.rc_context(PLOT_STYLE)
def plot_comparisons(comparisons: list[Comparison], axis: Axis, path: Path) -> None:
    """Write one panel for each of `comparisons`, in the format of the suffix of `path`."""
    heights = [AXES_HEIGHT_INCHES + LEGEND_LINE_INCHES * count_legend_lines(comparison) for comparison in comparisons]
    figure = Figure(figsize=(WIDTH_INCHES, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(comparisons), squeeze=False, height_ratios=heights)
    for panel, comparison in zip(panels.flat, comparisons, strict=True):
        plot_comparison(panel, comparison, axis)
    write_buffered(path, partial(figure.savefig, format=path.suffix.lower().removeprefix(".")))


def count_legend_lines(comparison: Comparison) -> int:
    return sum(len(textwrap.wrap(group.label, MAX_LINE_LENGTH)) for group in comparison.groups)


def plot_comparison(panel: SubFigure, comparison: Comparison, axis: Axis) -> None:
    axes = panel.subplots()
    for group in comparison.groups:
        curve = average_curves(group, axis)
        if curve.empty:
            note = "not recorded"
            warnings.warn(f"{comparison.title}, {group.label}: no curve against {axis.label} is recorded", stacklevel=1)
        else:
            seed_count = curve["seed_count"].max()
            note = "1 seed" if seed_count == 1 else f"{seed_count} seeds"
        label = f"{textwrap.fill(group.label, MAX_LINE_LENGTH)} ({note})"
        (line,) = axes.plot(curve["x"], curve["mean"], marker=".", label=label)
        lower_bounds = curve["mean"] - curve["std"]
        upper_bounds = curve["mean"] + curve["std"]
        axes.fill_between(curve["x"], lower_bounds, upper_bounds, color=line.get_color(), alpha=0.2, linewidth=0)
    title = f"{comparison.title}, ranked by {comparison.specs[0].label}"  # a data set can have several tasks
    axes.set_title(textwrap.fill(title, MAX_LINE_LENGTH), fontsize="medium")
    axes.set(xlabel=axis.label, ylabel="validation loss (nats)")
    panel.legend(loc="outside lower center", frameon=False, title="mean over seeds; band: ± one standard deviation")
