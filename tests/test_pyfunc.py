"""Models of each kind in MLflow's format, called from Python and through its scoring server's request handler."""

import base64
import json
import re
import sys

import mlflow.pyfunc
import numpy as np
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from PIL import Image

from seqgen import load_model
from seqgen.lm.generate import generate
from seqgen.pixelcnn.draw import draw
from seqgen.search.config import SearchConfig
from seqgen.seq2seq.caption import caption
from seqgen.seq2seq.translate import translate
from stages.tracking.models import save_pyfunc_model

from factories import CHECKOUT, build_model, build_stream_model, randomize_weights, run_command

STORED_DIRECTORY = CHECKOUT / "tests/stored/format-2"
TRANSLATOR_DIRECTORY = STORED_DIRECTORY / "experiments/pinyin/model"


@pytest.fixture
def load_pyfunc(tmp_path, monkeypatch):
    """Return a function that saves a model's directory as `tmp_path / "pyfunc"`, and loads that."""
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code

    def save_and_load(model_directory, **defaults):
        save_pyfunc_model(tmp_path / "pyfunc", model_directory, defaults)
        return mlflow.pyfunc.load_model(str(tmp_path / "pyfunc"))

    return save_and_load


def post_request(served_model, **body):
    response = invocations(json.dumps(body), "application/json", served_model, served_model.metadata.get_input_schema())
    return json.loads(response.response)["predictions"]


def assert_bad_request(served_model, message, **body):
    with pytest.raises(MlflowException) as error_info:
        post_request(served_model, **body)
    assert error_info.value.get_http_status_code() == 400
    assert re.search(message, error_info.value.message)


def test_a_translator_gives_one_prediction_for_each_row_in_every_form_of_request(load_pyfunc):
    lines = ["ming yue", "chun feng"]
    served_model = load_pyfunc(TRANSLATOR_DIRECTORY, beam_size=2)
    expected = [best.text for (best,) in translate(load_model(TRANSLATOR_DIRECTORY), lines, SearchConfig(beam_size=2))]
    records = [{"id": "s1", "text": line} for line in lines]
    assert served_model.predict(lines) == expected
    assert served_model.metadata.get_params_schema().params[0].default == 2
    assert post_request(served_model, inputs=lines) == expected
    assert post_request(served_model, inputs={"text": lines}) == expected
    assert post_request(served_model, inputs=records[0]) == expected[:1]
    for key in ("inputs", "instances", "dataframe_records"):
        assert post_request(served_model, **{key: records}) == expected

    assert_bad_request(served_model, "params: beam_size is 0", inputs=lines, params={"beam_size": 0})
    assert_bad_request(served_model, 'in the column "text"', dataframe_records=[{"source": "ming"}])
    assert_bad_request(served_model, 'in the column "text"', inputs=[])
    assert_bad_request(served_model, 'row 2 has no "text"', dataframe_records=[records[0], {"id": "s2"}])
    assert_bad_request(served_model, "line 1 has over 10,000 characters", inputs=["a" * 10_001])


def test_a_language_model_continues_each_prompt_with_its_own_seed(load_pyfunc, tmp_path):
    model = build_stream_model()
    model.save(tmp_path / "model")
    served_model = load_pyfunc(tmp_path / "model")
    expected = [generate(model, "the", 20, temperature=2, seed=seed)[0] for seed in (7, 8)]
    params = {"seed": 7, "temperature": 2, "length": 20}
    assert post_request(served_model, inputs=["the", "the"], params=params) == expected
    assert served_model.predict(["the"]) != served_model.predict(["the"])
    assert_bad_request(served_model, "temperature must be", inputs=["the"], params={"temperature": -1})


def test_a_captioner_takes_bytes_and_never_a_path(load_pyfunc, tmp_path):
    path = tmp_path / "scene.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 40), dtype=np.uint8)).save(path)
    served_model = load_pyfunc(STORED_DIRECTORY / "captions")
    expected = [caption(load_model(STORED_DIRECTORY / "captions"), [path])[0].text]
    encoded_image = base64.b64encode(path.read_bytes()).decode()
    assert served_model.predict([path.read_bytes()]) == expected
    assert post_request(served_model, inputs=[encoded_image]) == expected
    assert post_request(served_model, dataframe_records=[{"image": encoded_image}]) == expected
    assert_bad_request(served_model, "row 2: it is not an image", inputs=[encoded_image, str(path)])


def test_a_pixelcnn_draws_one_image_of_the_class_for_each_seed(load_pyfunc, tmp_path):
    model = build_model("pixelcnn", conditional=True)
    randomize_weights(model)
    model.save(tmp_path / "model")
    served_model = load_pyfunc(tmp_path / "model")
    label = list(model.images.classes)[-1]
    expected = np.concatenate([draw(model, 1, 0.5, seed, label=label) for seed in (11, 12)])
    params = {"class": label, "temperature": 0.5, "seed": 10}
    assert post_request(served_model, inputs=[1, 2], params=params) == expected.tolist()
    assert served_model.metadata.get_output_schema().inputs[0].shape == (-1, *expected.shape[1:])
    assert_bad_request(served_model, f"choose from .*{label}", inputs=[1], params={"class": "piano"})


@pytest.mark.parametrize("name", ["lm", "seq2seq", "pixelcnn"])
def test_a_model_of_the_first_format_gets_a_signature_and_predicts(load_pyfunc, name):
    rows = {"lm": [""], "seq2seq": ["ming yue"], "pixelcnn": [1]}[name]
    assert len(load_pyfunc(CHECKOUT / "tests/stored/format-1" / name).predict(rows)) == 1


def test_a_command_and_load_model_accept_a_downloaded_mlflow_model(load_pyfunc, tmp_path, monkeypatch, capsys):
    expected = load_pyfunc(TRANSLATOR_DIRECTORY).predict(["ming yue"])
    arguments = ["translate", "--model", str(tmp_path / "pyfunc")]
    assert run_command(arguments, "ming yue\n", monkeypatch, capsys) == (expected, None)
    assert load_model(tmp_path / "pyfunc").family == "seq2seq"
