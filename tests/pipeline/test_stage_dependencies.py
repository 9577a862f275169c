"""dvc.yaml must list all that a stage reads, or an edit leaves a stale result; and no more, or an edit wastes time."""

import re
import shutil
from pathlib import Path

import pytest

from seqgen import load_model
from seqgen.families import FAMILIES
from seqgen.files import read_json, read_text, write_text
from seqgen.project import OUTPUT_PATHS
from stages.params import read_yaml

from factories import CHECKOUT
from projects import MODEL_NAMES, parse_executed_stages

STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(CHECKOUT / "dvc.yaml")["stages"].items()}
DATASET_NAMES = {"lm": "songci", "seq2seq": "pinyin", "pixelcnn": "fashion16"}

# The modules that a stage may import without listing them, because they determine no data, weight or metric.
EXEMPT_MODULES = re.compile(
    r"""
      .*/__init__\.py | seqgen/runtime\.py                 # docstrings, and settings that change only the speed
    | stages/(__main__|stage|paths)\.py                    # start a stage; DVC verifies the paths of its outputs
    | stages/resources\.py                                 # the number of threads, which is part of the environment
    | stages/(params|yaml12)\.py | seqgen/(errors|schema)\.py  # refuse invalid params; DVC tracks the valid ones
    | stages/tracking/.* | seqgen/project\.py              # send finished results to MLflow, with git's commit
    """,
    re.VERBOSE,
)
# Every stage imports these for the types in params.yaml. A test below checks that their users list them.
CONFIG_MODULES = re.compile(r"seqgen/(\w+/config|families|data/(images|pairs|prepared|migration))\.py")

# Runs one stage as DVC does, and records the modules that it imports and the files that it opens.
TRACE_PROGRAM = """
import json, runpy, sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
runpy.run_module("stages", run_name="__main__")
modules = [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] in ("seqgen", "stages")]
trace = json.dumps({"modules": modules, "opened": opened, "packages": list(sys.modules)})
with open("trace.json", "w") as file:
    file.write(trace)
"""

# Appended to a module, each of these changes what it returns.
EDITED_TUNEBOOK = """
derive_original = derive_tunebook
derive_tunebook = lambda poems, aliases: derive_original(poems[1:], aliases)
"""
INVERTED_SCENES = """
compose_original = compose_scenes
compose_scenes = lambda images, *arguments: compose_original(255 - images, *arguments)
"""


def is_dependency(group, path):
    return any(Path(path).is_relative_to(dependency) for dependency in STAGES[group]["deps"])


def list_dependent_groups(path):
    return [group for group in STAGES if is_dependency(group, path)]


def trace_stage(project, name):
    """Return the project's modules that the stage imports, the files that it opens, and all its modules' names."""
    project.environment["DVC_STAGE"] = name
    arguments = STAGES[name.partition("@")[0]]["cmd"].removeprefix("python -m stages").split()
    project.run("python -c", TRACE_PROGRAM, *arguments)
    trace = read_json(project / "trace.json")
    modules = {Path(path).relative_to(project.directory).as_posix() for path in trace["modules"]}
    return modules, set(trace["opened"]), set(trace["packages"])


def find_unlisted_modules(group, modules):
    return [
        module
        for module in sorted(modules)
        if not (is_dependency(group, module) or EXEMPT_MODULES.fullmatch(module) or CONFIG_MODULES.fullmatch(module))
    ]


@pytest.mark.parametrize("name", ["download@songci", "tokenize@songci", "attach_lm@lstm", "report"])
def test_a_stage_without_a_model_lists_the_code_that_it_imports_and_needs_neither_torch_nor_mlflow(project, name):
    modules, _, packages = trace_stage(project, name)
    group = name.partition("@")[0]
    assert f"stages/{group.removesuffix('_lm')}.py" in modules
    assert find_unlisted_modules(group, modules) == []
    assert not packages & {"torch", "mlflow"}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_evaluation_lists_the_code_that_it_imports(project, family):
    modules, _, _ = trace_stage(project, f"evaluate_{family}@{MODEL_NAMES[family]}")
    assert f"seqgen/{family}/evaluate.py" in modules
    assert find_unlisted_modules(f"evaluate_{family}", modules) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_lists_the_code_and_data_that_it_reads_and_the_files_that_it_writes(project, family):
    group = f"train_{family}"
    model_directory = project / "models" / family / MODEL_NAMES[family]
    shutil.rmtree(model_directory)
    modules, opened_files, _ = trace_stage(project, f"{group}@{MODEL_NAMES[family]}")
    assert f"seqgen/{family}/model.py" in modules
    assert find_unlisted_modules(group, modules) == []

    data_files = [Path(file) for file in opened_files if "data/prepared/" in file]
    assert {"train", "valid"} <= {file.stem for file in data_files}
    for file in data_files:
        assert is_dependency(group, f"data/prepared/${{item.dataset}}/{file.name}")
        assert not file.name.startswith("test")

    for file in model_directory.iterdir():
        assert any(Path(f"models/{family}/${{key}}", file.name).is_relative_to(out) for out in STAGES[group]["outs"])


def test_a_stage_lists_the_config_modules_that_it_uses():
    for group in STAGES:
        if group.startswith(("tokenize", "train", "evaluate")):
            assert is_dependency(group, "seqgen/data")
    assert is_dependency("tokenize", "seqgen/preprocessing/config.py")
    assert is_dependency("evaluate_seq2seq", "seqgen/search/config.py")
    for family in FAMILIES:
        assert is_dependency(f"evaluate_{family}", "seqgen/families.py")
        for package in (family, "nn", "training"):
            assert is_dependency(f"train_{family}", f"seqgen/{package}/config.py")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_code_reruns_that_family_alone_and_its_evaluation_trains_nothing(family):
    assert list_dependent_groups(f"seqgen/{family}/model.py") == [f"train_{family}", f"evaluate_{family}"]
    assert list_dependent_groups(f"seqgen/{family}/evaluate.py") == [f"evaluate_{family}"]


def test_commands_use_no_shell_syntax():
    assert all(re.fullmatch(r"python -m stages [\w ]+", stage["cmd"]) for stage in STAGES.values())


def test_every_output_is_among_the_paths_where_user_files_are_refused():
    for stage in STAGES.values():
        for entry in stage["outs"] + stage.get("metrics", []):
            output = Path(entry if isinstance(entry, str) else next(iter(entry)))
            assert any(output.is_relative_to(path) for path in OUTPUT_PATHS)


def test_tracking_imports_nothing_from_the_stages_and_nothing_else_imports_mlflow():
    for file in (CHECKOUT / "stages").rglob("*.py"):
        forbidden_module = r"stages(?!\.tracking)" if file.parent.name == "tracking" else "mlflow"
        assert not re.search(rf"(?m)^\s*(from|import) {forbidden_module}", read_text(file)), file


# What an edit reruns.


def test_editing_seqgen_ci_updates_the_attachments_and_trains_nothing(project, reference_project):
    for file in (project / "seqgen/ci").glob("*.py"):
        project.append_line(file)
    project.append_line("seqgen/ci/derive.py", EDITED_TUNEBOOK)
    project.append_line("seqgen/ci/ngrams.py", "compute_checksum = lambda ngram: zlib.adler32(ngram.encode())")
    executed_stages = parse_executed_stages(project.run("dvc repro"))
    assert {"attach_lm@lstm", "evaluate_lm@lstm"} <= executed_stages
    assert not [name for name in executed_stages if name.startswith("train")]
    for name in ("tunebook.json", "runs.json"):
        attachment = read_json(project / "models/lm/lstm" / name)
        assert attachment == read_json(project / "data/prepared/songci" / name)
        assert attachment != read_json(reference_project / "models/lm/lstm" / name)


def test_editing_a_reader_trains_nothing_if_the_prepared_data_is_unchanged(project):
    for file in (project / "seqgen/preprocessing").glob("*.py"):
        project.append_line(file)
    expected_stages = {f"{verb}@{name}" for verb in ("download", "tokenize") for name in DATASET_NAMES.values()}
    assert parse_executed_stages(project.run("dvc repro")) == expected_stages


def test_editing_the_layers_or_the_training_loop_tokenizes_nothing(project):
    for file in [*(project / "seqgen/nn").glob("*.py"), *(project / "seqgen/training").glob("*.py")]:
        project.append_line(file)
    assert project.list_outdated_stages() == {
        f"{verb}_{family}@{name}" for family, name in MODEL_NAMES.items() for verb in ("train", "evaluate")
    }


def test_an_edit_outdates_only_what_depends_on_it(project):
    project.append_line("seqgen/pixelcnn/heads.py")
    project.set_param("lm.models.lstm.seed", 1)
    project.set_param("distributed.rendezvous", "127.0.0.1:29401")
    write_text(project / "models/lm/lstm/tunes.json", "{}")  # left by seqgen 0.3, whose output was the directory
    expected_stages = {"check", "train_lm@lstm", "train_pixelcnn@mixture", "evaluate_pixelcnn@mixture", "report"}
    assert project.list_outdated_stages() == expected_stages


def test_a_change_in_the_images_of_scenes_alone_outdates_their_training(project):
    scenes = {"kind": "scenes", "source": "data/sample/fashion/manifest.json", "scenes": 20, "held_out_scenes": 5}
    project.set_param("datasets.pinyin", scenes)
    project.run("dvc repro train_seq2seq")
    project.append_line("seqgen/preprocessing/scenes.py", INVERTED_SCENES)
    assert parse_executed_stages(project.run("dvc repro train_seq2seq")) == {
        "tokenize@pinyin",
        "train_seq2seq@attention",
    }


def test_reproducing_a_train_stage_alone_leaves_a_model_that_loads(project):
    project.set_param("lm.models.small", {"dataset": "songci", "hidden_size": 8, "training": {"steps": 2}})
    project.run("dvc repro train_lm@small")
    model = load_model(project / "models/lm/small", "cpu")
    assert model.attachments["tunebook"] == read_json(project / "data/prepared/songci/tunebook.json")
