"""`make compare`: compare the evaluated runs. Standard output gets only the tables."""

import os
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path

from seqgen.errors import UserError
from seqgen.families import FAMILIES
from seqgen.report.comparison import compare_runs
from seqgen.report.curves import AXES, PLOT_SUFFIXES, plot_comparisons
from seqgen.report.tables import FORMATTERS, format_comparisons
from stages import run_command
from stages.experiments import STORE, publish_workspace
from stages.tracking.summaries import read_run_summaries


def read_option(name: str, choices: Collection[str] = ()) -> str:
    """Return the variable `name` of `make compare`, which is empty if the user did not set it."""
    value = os.environ.get(f"COMPARE_{name}", "")
    if value and choices and value not in choices:
        raise UserError(f'{name} is "{value}"; choose from {", ".join(choices)}')
    return value


def main() -> None:
    family_name = read_option("FAMILY", FAMILIES)
    metric_keys = read_option("METRICS").replace(",", " ").split()
    format_name = read_option("FORMAT", FORMATTERS) or "text"
    axis_name = read_option("AXIS", AXES) or "steps"
    plot_path = read_option("PLOT")
    if plot_path and Path(plot_path).suffix.lower() not in PLOT_SUFFIXES:
        raise UserError(f'PLOT is "{plot_path}"; expected a path that ends in one of {", ".join(PLOT_SUFFIXES)}')

    with redirect_stdout(sys.stderr):
        publish_workspace()
        runs = read_run_summaries(STORE, [family_name] if family_name else FAMILIES, include_curves=bool(plot_path))
    if not runs:
        raise UserError(f"MLflow has no evaluated {family_name or 'seqgen'} model yet; start with `make run`")
    comparisons = compare_runs(runs, read_option("DATASET"), metric_keys)
    if plot_path:
        plot_comparisons(comparisons, AXES[axis_name], Path(plot_path).expanduser())
    print(format_comparisons(comparisons, format_name))
    if format_name == "csv" and len(comparisons) > 1:
        print(f"These are {len(comparisons)} tables; select one with FAMILY, DATASET and METRICS.", file=sys.stderr)


if __name__ == "__main__":
    run_command(main)
