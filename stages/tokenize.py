"""Clean, split and tokenize one entry of `datasets`."""

from typing import Any

from seqgen.files import write_json
from seqgen.preprocessing.output import DROPPED_FILE
from seqgen.preprocessing.prepare import prepare_splits
from stages.paths import PREPARED_DIRECTORY, RAW_DIRECTORY, SUMMARY_DIRECTORY
from stages.stage import Stage


def main(stage: Stage) -> None:
    name = stage.key
    config = stage.params.datasets[name]
    summary = prepare_splits(config, RAW_DIRECTORY / name, PREPARED_DIRECTORY / name)
    if config.kind == "text":
        summary["unit"] = "characters"  # of the splits' sizes; the other kinds count examples
    write_json(SUMMARY_DIRECTORY / f"{name}.json", summary)
    print_summary(name, summary)


def print_summary(name: str, summary: dict[str, Any]) -> None:
    sizes = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items())
    if "unit" in summary:
        print(f"{name}: {sizes} {summary['unit']}")
        print(f"  start of the training text: {summary['example']!r}")
    else:
        print(f"{name}: {sizes}")
        print(f"  first training example: {summary['example']!r}")
    for reason, records in summary["dropped"].items():
        print(f"  dropped for {reason}: {records['count']:,}, such as {records['example']!r}")
    if summary["dropped"]:
        print(f"  {PREPARED_DIRECTORY / name / DROPPED_FILE} lists them all")
