"""Measure one trained model on its validation and test splits, sample from it, and publish the result."""

from seqgen.errors import UserError
from seqgen.families import FAMILIES
from seqgen.files import write_json
from stages.params import flatten_params
from stages.paths import PREPARED_DIRECTORY, ModelPaths
from stages.records import hash_held_out_data, read_result
from stages.stage import Stage
from stages.tracking.background import Tracker
from stages.tracking.identity import EvaluationRecord, TrainingRecord

METRIC_DECIMALS = 4


def main(stage: Stage, tracker: Tracker, family_name: str) -> None:
    family = FAMILIES[family_name]
    paths = ModelPaths(family_name, stage.key)
    dataset_name = stage.params.get_model_configs()[paths].dataset
    data_directory = PREPARED_DIRECTORY / dataset_name
    settings = stage.params.get_settings(family_name)
    model = family.get_model_class().load(paths.directory, stage.params.device)
    training_record = TrainingRecord.read(paths.training_record)
    if dataset_name != training_record.params["dataset"]:
        raise UserError(f"{stage.params.get_key(paths)}.dataset changed after the training; run `dvc repro`")

    metrics = family.evaluate_model(model, data_directory, paths.samples, settings)
    for key, value in metrics.items():
        if isinstance(value, float):
            metrics[key] = round(value, METRIC_DECIMALS)
    record = EvaluationRecord(
        model=training_record.identity,
        params=flatten_params(settings.model_dump()),
        data_hash=stage.data_hash,
        code_hash=stage.code_hash,
        figures=metrics,
        held_out_hash=hash_held_out_data(family, data_directory, paths.directory),
    )
    stage.reject_changed_dependencies()  # before the record exists, since `make publish` would send it
    write_json(paths.metrics, metrics)
    record.write(paths.evaluation_record)
    print(f"{paths}: {family.format_headline(metrics)}", flush=True)
    result = read_result(paths, stage.params.preset)
    if result:
        tracker.send(result)
