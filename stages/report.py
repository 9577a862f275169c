"""Write every model's results to one HTML page."""

from seqgen.files import read_json, write_text
from seqgen.report.page import render_report
from stages.paths import REPORT_PATH, SUMMARY_DIRECTORY
from stages.results import load_results
from stages.stage import Stage


def main(stage: Stage) -> None:
    params = stage.params
    dataset_summaries = {name: read_json(SUMMARY_DIRECTORY / f"{name}.json") for name in params.datasets}
    write_text(REPORT_PATH, render_report(load_results(params), dataset_summaries, params.preset))
