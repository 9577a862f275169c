"""`make compare`, through make itself."""

import io
import subprocess

import pandas as pd
import pytest

from factories import CHECKOUT


def run_compare(project, *options):
    """Run the target in this environment, which is installed already."""
    command = ["make", "--no-print-directory", "-f", CHECKOUT / "Makefile", "-o", "setup", "compare", "PY=python"]
    return subprocess.run(
        [*command, *options], cwd=project.directory, env=project.environment, capture_output=True, encoding="utf-8"
    )


def test_standard_output_is_only_the_table_and_the_plots_path_stays_text(project):
    plot_name = 'it\'s `touch a` $(shell touch b) "$HOME";.pdf'
    metrics_option = "METRICS=loss,parameters,training_tokens,training_seconds"
    result = run_compare(project, "FAMILY=lm", metrics_option, "FORMAT=csv", "AXIS=seconds", f"PLOT={plot_name}")
    assert (result.returncode, result.stderr) == (0, "")
    (row,) = pd.read_csv(io.StringIO(result.stdout)).itertuples()
    metrics = project.read_metrics("lm")
    assert (row.valid_loss_mean, row.loss_mean) == (metrics["valid_loss"], metrics["loss"])
    assert row.parameters_mean == metrics["parameters"]
    assert row.training_tokens_mean > 0
    assert row.training_seconds_mean > 0
    assert (project / plot_name).read_bytes().startswith(b"%PDF")
    assert not (project / "a").exists()
    assert not (project / "b").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("FORMAT=html", 'FORMAT is "html"; choose from text, markdown, csv, latex'),
        ("PLOT=params.yaml", 'PLOT is "params.yaml"; expected a path that ends in one of .pdf, .svg, .png'),
    ],
)
def test_an_invalid_option_is_an_error_that_names_the_valid_values(reference_project, option, message):
    result = run_compare(reference_project, option)
    assert result.returncode != 0
    assert result.stdout == ""
    assert result.stderr.splitlines()[0] == message
