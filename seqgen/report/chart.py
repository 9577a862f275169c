"""The geometry of the report's learning curves, which chart.html draws as SVG.

Every experiment rewrites the report, and matplotlib would take longer than all the rest of that stage.
"""

import math
from typing import NamedTuple

from pandas import DataFrame

MAX_TICK_INTERVALS = 5
LOSS_COLUMNS = ["valid_loss", "train_loss"]


class Scale(NamedTuple):
    """Maps the range of `ticks` linearly to the range from 0 to 1."""

    ticks: list[float]

    def normalize_value(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Chart(NamedTuple):
    step_scale: Scale
    loss_scale: Scale
    points: dict[str, dict[str, list[tuple[float, float]]]]  # (step, loss), by model name and by loss column


def build_scale(low: float, high: float) -> Scale:
    """Return a scale that includes `low` and `high`, with ticks at intervals of 1, 2 or 5 times a power of ten."""
    min_interval = (high - low or 1) / MAX_TICK_INTERVALS
    power = 10 ** math.floor(math.log10(min_interval))
    interval = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= min_interval)
    first_index = math.floor(low / interval)
    last_index = max(math.ceil(high / interval), first_index + 1)
    return Scale([index * interval for index in range(first_index, last_index + 1)])


def build_chart(curves: dict[str, DataFrame]) -> Chart:
    """Return the chart of `curves`, which are by model name. A missing or infinite loss is omitted."""
    points = {name: {column: list_points(curve, column) for column in LOSS_COLUMNS} for name, curve in curves.items()}
    losses = [loss for lines in points.values() for line in lines.values() for _, loss in line]
    last_step = max(curve["step"].max() for curve in curves.values())
    step_scale = build_scale(0, max(last_step, MAX_TICK_INTERVALS))  # so that every tick is an integer
    return Chart(step_scale, build_scale(min(losses, default=0), max(losses, default=0)), points)


def list_points(curve: DataFrame, column: str) -> list[tuple[float, float]]:
    return [(step, loss) for step, loss in zip(curve["step"], curve[column], strict=True) if math.isfinite(loss)]
