"""Copy a model's attachments, such as the tunebook, from its prepared data set into its directory.

Training does not read them, so they have their own stage, and a change in them retrains nothing.
"""

from seqgen.files import read_bytes, write_bytes, write_lines
from stages.paths import PREPARED_DIRECTORY, ModelPaths
from stages.stage import Stage


def main(stage: Stage, family_name: str) -> None:
    model_directory = ModelPaths(family_name, stage.key).directory
    for path in stage.dependency_paths:
        if path.is_relative_to(PREPARED_DIRECTORY):
            write_bytes(model_directory / path.name, read_bytes(path))
    # The train stage depends on this constant file, so that reproducing it alone leaves a model that loads.
    write_lines(model_directory / ".attached", ["ok"])
