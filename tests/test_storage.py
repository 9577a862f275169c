import json
import resource
import subprocess
import sys

import pytest

from seqgen import evaluate_model, load_model
from seqgen.errors import UserError
from seqgen.files import write_bytes
from seqgen.lm.model import LanguageModel

from factories import CHECKOUT, FAMILY_NAMES, build_model, encode_examples, randomize_weights


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_a_loaded_model_equals_the_saved_one(family, tmp_path):
    model = randomize_weights(build_model(family))
    model.save(str(tmp_path))
    dataset = encode_examples(model)
    assert load_model(tmp_path, "cpu").compute_mean_nll(dataset) == model.compute_mean_nll(dataset)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", ["model.json", "config.json", "vocabulary.json", "runs.json", "weights.safetensors"])
def test_a_truncated_model_file_is_rejected_by_name(name, tmp_path):
    build_model("lm").save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-2])
    with pytest.raises(UserError, match=name):
        LanguageModel.load(tmp_path)


def test_overwritten_bytes_in_the_weights_are_rejected(tmp_path):
    build_model("lm").save(tmp_path)
    path = tmp_path / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-64] + b"\xff" * 64)
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        LanguageModel.load(tmp_path)


def test_weights_of_another_shape_are_rejected_with_their_key(tmp_path):
    build_model("lm").save(tmp_path)
    build_model("lm", hidden_size=8).config.write(tmp_path / "config.json")
    with pytest.raises(UserError, match=r"does not match .* at softmax\.projection\.0\.weight"):
        LanguageModel.load(tmp_path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": 99, "family": "lm", "new": 1}, "has format 99"),
        ({"format": 1, "family": "pixelcnn"}, "pixelcnn family"),
    ],
)
def test_a_newer_format_or_another_family_is_rejected(header, message, tmp_path):
    build_model("lm").save(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(header))
    with pytest.raises(UserError, match=message):
        LanguageModel.load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.json", "labels.json"])
def test_saving_overwrites_no_file_that_is_not_a_models(name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=name):
        build_model("lm").save(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: '{"mine": 1}'}


def test_saving_replaces_an_earlier_model(tmp_path):
    build_model("lm").save(tmp_path)
    build_model("lm", cell="gru").save(tmp_path)
    assert load_model(tmp_path).config.cell == "gru"


@pytest.mark.parametrize(
    ("family", "params", "dataset", "message"),
    [
        ("pixelcnn", {"size": 3}, "images", r"has height \d+, but the model has 3"),
        ("seq2seq", {}, "pairs", "has text, but the model reads pinyin"),
    ],
)
def test_evaluation_rejects_data_in_another_format_than_the_models(family, params, dataset, message):
    with pytest.raises(UserError, match=message):
        evaluate_model(
            build_model(family, **params), CHECKOUT / "tests/stored/format-2/experiments" / dataset / "prepared"
        )


def test_a_failed_write_keeps_the_old_content(tmp_path):
    write_bytes(tmp_path / "weights", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write .*weights: File too large"):
            write_bytes(tmp_path / "weights", bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"weights": b"old"}


def test_every_library_module_imports_without_dvc_mlflow_and_the_stages():
    paths = [path.relative_to(CHECKOUT) for path in CHECKOUT.glob("seqgen/**/*.py") if not path.name.startswith("__")]
    names = [".".join(path.with_suffix("").parts) for path in paths]
    program = f"import sys; sys.modules.update(dvc=None, mlflow=None, stages=None); import {', '.join(names)}"
    result = subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
