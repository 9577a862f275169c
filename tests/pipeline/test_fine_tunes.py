"""Fine-tuned models go through DVC and MLflow like any other, after their parents."""

import shutil

import yaml
from test_stage_dependencies import find_unlisted_modules, trace_stage

from seqgen.files import read_json, read_text, write_lines

from factories import CHECKOUT, read_code_blocks
from projects import parse_executed_stages

TRAINING = {"steps": 2, "validations": 1}


def test_a_child_follows_its_parent_through_the_pipeline(project):
    (example,) = read_code_blocks("docs/fine-tuning.md", "yaml")
    child = yaml.safe_load(example)["fine_tunes"]["mine"] | {"dataset": "songci", "training": TRAINING}
    grandchild = child | {"init_from": "models/lm/mine", "dataset": "story"}
    write_lines(project / "data/raw/story.txt", (f"This is line {number} of a long story." for number in range(100)))
    project.set_param("datasets.story", {"kind": "text", "source": "data/raw/story.txt", "valid_fraction": 0})
    project.set_param("fine_tunes", {"mine": child, "story": grandchild})
    project.set_param("lm.models.lstm.seed", 1)
    assert "test characters" in project.run("dvc repro")

    assert read_json(project / "metrics/lm/mine.json")["seen_by_parent"] == 0
    provenance = read_json(project / "models/lm/mine/provenance.json")
    assert provenance["parent_weights_sha256"] == read_json(project / "models/lm/lstm/model.json")["weights_sha256"]
    runs = {run.data.tags["model"]: run.data for run in project.list_runs("lm")}
    assert (runs["mine"].tags["parent"], runs["mine"].params["hidden_size"]) == ("models/lm/lstm", "8")
    assert "train_loss" in runs["story"].metrics and "valid_loss" not in runs["story"].metrics
    assert "from models/lm/mine" in read_text(project / "report.html")
    assert "lm/story" in project.run("python -m stages.results")
    comparison = project.run("python -m stages.compare")
    assert "models/lm/lstm" in comparison and "unranked" in comparison

    project.append_line("seqgen/ci/forms.py")
    assert not [name for name in project.list_outdated_stages() if name.startswith("fine_tune")]
    shutil.copyfile(CHECKOUT / "seqgen/ci/forms.py", project / "seqgen/ci/forms.py")
    project.set_param("lm.models.lstm.seed", 2)
    assert parse_executed_stages(project.run("dvc repro fine_tune@mine")) == {
        "check",
        "train_lm@lstm",
        "fine_tune@mine",
    }
    modules, _, _ = trace_stage(project, "fine_tune@mine")
    assert all(module.startswith("seqgen/lm/") for module in find_unlisted_modules("fine_tune", modules))

    project.set_param("fine_tunes", {})
    project.run("dvc repro check")
    assert [file.name for file in (project / "metrics/lm").iterdir()] == ["lstm.json"]


def test_a_users_untracked_parent_works_in_a_temporary_workspace_and_stays_out_of_git(project):
    shutil.copytree(CHECKOUT / "tests/stored/format-2/experiments/pinyin/model", project / "my parent")
    config = {"family": "seq2seq", "init_from": "my parent", "dataset": "pinyin", "training": TRAINING}
    project.set_param("fine_tunes.mine", config)
    project.run("dvc exp run --temp --name first evaluate_fine_tune@mine")
    commit = project.run("git for-each-ref --format=%(objectname) refs/exps/*/*/first").strip()
    files = project.run(f"git ls-tree -r --name-only {commit}")
    assert "metrics/seq2seq/mine.json" in files and "my parent" not in files
    assert "my parent" not in project.run("git status --short")
    assert project.list_runs("seq2seq")[-1].data.tags["parent"] == "my parent"
