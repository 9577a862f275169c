"""The documented Python calls return the correct result or a `UserError`."""

import math

import numpy as np
import pytest
import torch

from seqgen import evaluate_model, load_model, train_model
from seqgen.ci.derive import derive_tunebook
from seqgen.ci.metrics import compute_chance_metrics, compute_prosody_metrics
from seqgen.data.poems import Poem
from seqgen.data.texts import Prose
from seqgen.data.vocabulary import END
from seqgen.errors import UserError
from seqgen.files import read_json, write_json
from seqgen.lm.fill import fill
from seqgen.lm.score import score_poems
from seqgen.lm.write import write_poems
from seqgen.pixelcnn.draw import draw
from seqgen.pixelcnn.score import score_images
from seqgen.search.sampling import Sampler
from seqgen.seq2seq.caption import caption

from factories import CHECKOUT, POEMS, build_language_model, build_pixelcnn, randomize_weights
from preparation import join_lines, prepare_files

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("images", "count"),
    [
        (IMAGES / 255, 2),
        (IMAGES[0], 1),
        (IMAGES.transpose(0, 3, 1, 2), 2),
        (torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, 2),
        (list(IMAGES), 2),
    ],
)
def test_score_images_gives_one_result_for_every_layout_and_range(images, count):
    model = randomize_weights(build_pixelcnn(image_channels=3, levels=256))
    assert score_images(model, images) == score_images(model, IMAGES[:count])


@pytest.mark.parametrize(
    "call",
    [
        lambda: score_images(build_pixelcnn(image_channels=3), IMAGES[0].transpose(2, 0, 1)),
        lambda: score_images(build_pixelcnn(), torch.rand(2, 6, 6, requires_grad=True)),
        lambda: score_images(build_pixelcnn(), []),
        lambda: score_images(build_pixelcnn(), "images.npy"),
        lambda: draw(build_pixelcnn(), 0),
        lambda: draw(build_pixelcnn(), complete=IMAGES - 128.0),
        lambda: score_poems(build_language_model(), []),
        lambda: score_poems(build_language_model(), POEMS[0]),
        lambda: write_poems(build_language_model(), 0),
        lambda: fill(build_language_model(), "明□", count=0),
        lambda: caption(load_model(CHECKOUT / "tests/stored/format-2/captions"), []),
    ],
)
def test_an_invalid_argument_raises_user_error(call):
    with pytest.raises(UserError):
        call()


def test_an_unknown_family_is_refused(tmp_path):
    build_language_model().save(tmp_path)
    write_json(tmp_path / "model.json", read_json(tmp_path / "model.json") | {"family": "os"})
    with pytest.raises(UserError, match='family is "os"; choose from lm'):
        load_model(tmp_path)


def test_a_class_can_be_selected_by_its_number():
    model = randomize_weights(build_pixelcnn(conditional=True))
    by_number, by_name, other = (draw(model, 4, seed=0, label=label) for label in (1, "bag", 0))
    assert np.array_equal(by_number, by_name)
    assert not np.array_equal(by_number, other)


@pytest.mark.parametrize(
    ("options", "expected"), [({"top_k": 1}, {1}), ({"top_k": 3}, {1, 2, 3}), ({"top_p": 0.4}, {1, 2})]
)
def test_ties_do_not_widen_top_k_or_top_p(options, expected):
    logits = torch.tensor([-9.0, 0, 0, 0, 0]).expand(200, -1)
    assert set(Sampler(1.0, 0, **options)(logits).tolist()) == expected


@pytest.mark.parametrize("text", ["明月□时有。", "明月□酒杯。", "明月□□有。"])
def test_a_one_directional_model_fills_by_the_probability_of_the_whole_text(text):
    model = randomize_weights(build_language_model(POEMS[:1]), std=1)
    characters = [token for token in model.vocabulary.ids if token not in "，。"]
    options = characters if text.count("□") == 1 else [a + b for a in characters for b in characters]
    poems = [Poem("", text.replace("□" * len(option), option)) for option in options]
    nll = torch.cat([model.compute_example_nll(model.encode_texts([poem])) for poem in poems])
    probabilities = (-nll).softmax(0)
    expected = sorted(zip(options, probabilities.tolist(), strict=True), key=lambda entry: -entry[1])[:3]
    (gap,) = fill(model, text, count=3).gaps
    assert gap.candidates == [(option, pytest.approx(probability, rel=1e-3)) for option, probability in expected]


def test_the_text_softmax_is_float32_under_autocast():
    softmax = randomize_weights(build_language_model(), std=2).softmax
    hidden = torch.randn(4, 9, 32)
    targets = torch.randint(4, 20, (4, 9))
    with torch.autocast("cpu", torch.bfloat16):
        logits = softmax(hidden)
        actual = softmax.compute_nll(hidden, targets)
    expected = torch.nn.functional.cross_entropy(logits.double().mT, targets, reduction="none").sum(1)
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=0)


def test_prose_is_scored_verbatim_and_its_samples_keep_their_prefix_and_length(tmp_path):
    texts = [f"Day {day}: At one, {'we walked. ' * 45}" for day in range(100)]
    prepared = prepare_files(tmp_path, "prose", {"a.txt": join_lines(texts)})
    model, _ = train_model("lm", prepared.directory, embedding_size=4, hidden_size=4, training={"steps": 1})
    metrics = evaluate_model(model, prepared.directory)
    token_count = sum(len(example.text) + 1 for example in prepared.splits["test"])
    assert (metrics["tokens"], metrics["unit"]) == (token_count, "character")
    assert metrics["loss"] == pytest.approx(math.log(metrics["perplexity"]))
    assert score_poems(model, [Prose("a  w\t")])["tokens"] == 6

    with torch.no_grad():
        model.softmax.bias[END] = -100
    with pytest.warns(UserWarning, match="at the limit"):
        (sample,) = write_poems(model, prefix="Day 3: At one, ", seed=0)
    assert sample.text.startswith("Day 3: At one, ")
    assert len(sample.text) > max(map(len, texts))


def test_rhyme_and_tone_have_no_score_where_no_rule_applies():
    poems = [Poem("如梦令", "春。")] * 100
    tunebook = derive_tunebook([Poem("如梦令", "春，花，秋，月。")], {})
    metrics = compute_prosody_metrics(tunebook, poems) | compute_chance_metrics(tunebook, poems, poems)
    assert not {"rhyme", "tone"} & set(metrics)
