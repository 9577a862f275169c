"""Train one entry of `fine_tunes`, as the train stage does, from the weights of its parent."""

from functools import partial

from seqgen.families import FAMILIES
from seqgen.fine_tuning.train import build_child_config, fine_tune_on_dataset
from stages.paths import ModelPaths
from stages.stage import Stage
from stages.tracking.background import Tracker
from stages.train import run_training


def main(stage: Stage, tracker: Tracker) -> None:
    config = stage.params.fine_tunes[stage.key]
    parent = FAMILIES[config.family].get_model_class().load(config.init_from, "cpu")
    train = partial(fine_tune_on_dataset, parent, config)
    run_training(stage, tracker, ModelPaths(config.family, stage.key), build_child_config(parent, config), train)
