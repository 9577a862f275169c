"""One continuous text: its splits, its tokens, training in windows, and scoring."""

import math
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import seqgen
from seqgen.data.texts import CHUNK_LENGTH, Prose, read_prepared_stream, split_chunks
from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import BEGIN, END, PAD, UNKNOWN, Vocabulary
from seqgen.errors import UserError
from seqgen.lm.fill import fill
from seqgen.lm.model import split_windows
from seqgen.lm.score import score_poems, score_stream
from seqgen.training.loop import TrainerOptions, fit_model

from factories import (
    STREAM,
    build_stream_model,
    have_equal_weights,
    interrupt_after_checkpoint,
    randomize_weights,
    run_command,
)
from preparation import write_files

AWKWARD_TEXTS = st.text("ab \t\n\r▁\\\ufeff明é\u0301<>", max_size=60)
SUBWORDS = Tokenizer(unit="subword", keep_whitespace=True).learn_subwords([STREAM, "    a\tb  <unk> <s>\r\n" * 9], 80)
LAYERS = [
    {"cell": "lstm", "layers": 2, "weight_dropout": 0.3},
    {"cell": "gru", "ngram_order": 3},
    {"cell": "transformer", "context_length": 5},
]


def prepare_stream(tmp_path, files, **params):
    output_directory = tmp_path / "prepared"
    seqgen.prepare_dataset(write_files(tmp_path, files), output_directory, "text", **params)
    return [read_prepared_stream(output_directory / f"{split}.txt") for split in ("train", "valid", "test")]


def fit_stream(model, text=STREAM, options=None):
    train_set = split_windows(model.encode_stream(text), model.config.window_length)
    valid_set = split_windows(model.encode_stream(text[::-1][:50]), 25)
    return fit_model(model, train_set, valid_set, options or TrainerOptions("cpu"))


def test_the_splits_are_contiguous_parts_with_every_character(tmp_path):
    text = "".join(f"{index}\t \\n  é\r\n\n" for index in range(100, 200))
    splits = prepare_stream(tmp_path, {"b.txt": text[500:], "a.txt": text[:500]}, valid_fraction=0.1, test_fraction=0.2)
    assert "".join(splits) == text
    assert [len(split) / len(text) for split in splits] == pytest.approx([0.7, 0.1, 0.2], abs=1e-3)


def test_given_files_are_the_splits_and_a_missing_one_is_cut_from_the_training_text(tmp_path):
    splits = prepare_stream(tmp_path, {"train.txt": "abcd" * 25, "test.txt": "abcd\n"})
    assert splits == ["abcd" * 23 + "abc", "dabcd", "abcd\n"]


def test_a_split_of_words_starts_at_a_word(tmp_path):
    splits = prepare_stream(tmp_path, {"a.txt": "internationalisation " * 47}, tokens={"unit": "word"})
    assert {word for split in splits for word in split.split()} == {"internationalisation"}


@pytest.mark.parametrize(("content", "message"), [("", "has no text"), ("a", "leaves no token for the train split")])
def test_a_text_too_short_to_split_is_rejected(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        prepare_stream(tmp_path, {"a.txt": content})


@given(st.lists(st.tuples(st.sampled_from(["a", " ", "\n", "ab "]), st.integers(1, 3000)), max_size=6))
def test_chunks_are_short_and_join_to_the_text(runs):
    text = "".join(unit * count for unit, count in runs)
    chunks = list(split_chunks(text))
    assert "".join(chunks) == text
    assert max(map(len, chunks)) <= CHUNK_LENGTH


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_chunks_cut_no_word(separator):
    text = separator.join(f"word{index}" for index in range(2000))
    assert [word for chunk in split_chunks(text) for word in chunk.split()] == text.split()


@given(AWKWARD_TEXTS | st.text())
def test_subwords_keep_every_character(text):
    assert SUBWORDS.detokenize(SUBWORDS.tokenize(text)) == text


@given(st.text(sorted(set(STREAM))))
def test_subwords_of_known_characters_are_known(text):
    assert UNKNOWN not in Vocabulary.from_texts([STREAM], 2, SUBWORDS).encode(text)


def test_subwords_merge_characters_and_spaces():
    assert len(SUBWORDS.tokenize(STREAM)) < len(STREAM) / 2
    assert len(SUBWORDS.tokenize("    ")) < 4


def test_each_line_of_words_ends_in_one_token_as_in_the_penn_treebank():
    tokenizer = Tokenizer(unit="word", keep_whitespace=True)
    tokens = tokenizer.tokenize(" a <unk> b \r\n\n c \n")
    assert tokens == ["a", "<unk>", "b", "\n", "\n", "c", "\n"]
    assert tokenizer.detokenize(tokens) == "a <unk> b\n\nc\n"


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9))
def test_each_row_reads_the_stream_in_order_and_an_epoch_covers_it(token_count, window_length, batch_size):
    tokens = torch.arange(10, 10 + token_count, dtype=torch.int32)
    windows = split_windows(tokens, window_length)
    step_count = math.ceil(len(windows) / min(batch_size, len(windows)))
    batches = [
        windows.get_rows(indices) for indices in islice(windows.iterate_batch_indices(batch_size, 0), step_count)
    ]
    rows = torch.cat([targets for _, targets, _ in batches], 1)
    for row in rows:
        assert ((row[row != PAD].diff() - 1) % token_count == 0).all()
    assert set(rows.flatten().tolist()) - {PAD} == set(tokens.tolist())
    for _, targets, previous_tokens in batches:
        assert torch.equal(previous_tokens, torch.where(targets[:, 0] == 10, BEGIN, targets[:, 0] - 1))


def compute_token_nlls(model, ids):
    """Return the chain rule's terms, with one call of the model for each token."""
    state = model.init_state(1)
    nlls = []
    for previous, token in zip([BEGIN, *ids], ids, strict=False):
        hidden, state = model(torch.tensor([UNKNOWN]), torch.tensor([[previous]]), state)
        nlls.append(-model.softmax(hidden[0, 0]).double().log_softmax(0)[token].item())
    return nlls


@pytest.mark.parametrize("params", LAYERS)
def test_a_stream_is_scored_by_the_chain_rule_with_each_token_once(params, monkeypatch):
    model = randomize_weights(build_stream_model(**params))
    monkeypatch.setattr(type(model), "cpu_eval_batch_tokens", 16)
    text = STREAM[:70] + "Ω"
    metrics = score_stream(model, text)
    assert (metrics["tokens"], metrics["unknown_rate"]) == (71, 1 / 71)
    assert metrics["loss"] == pytest.approx(
        sum(compute_token_nlls(model, model.vocabulary.encode(text))) / 71, rel=1e-5
    )


@pytest.mark.parametrize("params", LAYERS)
def test_training_windows_with_the_carried_state_have_the_streams_loss(params):
    model = randomize_weights(build_stream_model(state_reset_rate=0.0, softmax_fraction=1.0, **params))
    tokens = model.encode_stream(STREAM[:30])
    windows = split_windows(tokens, 8)
    state = ()
    losses = []
    for index in range(2 * len(windows)):  # the second epoch starts without a state, like the first
        loss, state = model.compute_training_loss(windows.get_rows(torch.tensor([index % len(windows)])), state)
        losses.append(loss.item())
    expected = pytest.approx(sum(compute_token_nlls(model, tokens.tolist())), rel=1e-5)
    assert sum(losses[:4]) == expected
    assert sum(losses[4:]) == expected


def test_a_separate_window_has_one_token_of_context():
    model = randomize_weights(build_stream_model())
    ids = model.vocabulary.encode(STREAM[:20])
    nll = model.compute_example_nll(split_windows(torch.tensor(ids), 8))
    assert nll[1:].tolist() == pytest.approx([sum(compute_token_nlls(model, ids[i - 1 : i + 8])[1:]) for i in (8, 16)])


def test_the_carried_state_lets_a_model_predict_what_its_window_does_not_show():
    text = "a..b.." * 50
    losses = {}
    for rate in (0.0, 1.0):
        training = {"steps": 200, "batch_size": 8, "learning_rate": 0.02}
        model = build_stream_model(text, window_length=5, state_reset_rate=rate, training=training)
        losses[rate] = fit_stream(model, text)[-1].train_loss
    first_token_entropy = -2 / 3 * math.log(2 / 3) - 1 / 3 * math.log(1 / 6)
    assert losses[0.0] < 0.02 < first_token_entropy / 5 < losses[1.0]


def test_a_model_that_fails_only_without_its_carried_state_has_not_diverged():
    text = "a....b...." * 40
    training = {"steps": 300, "batch_size": 8, "learning_rate": 0.02}
    model = build_stream_model(text, window_length=3, state_reset_rate=0.0, training=training)
    train_set, valid_set = (split_windows(model.encode_stream(split), 3) for split in (text, ""))
    assert fit_model(model, train_set, valid_set, TrainerOptions("cpu"))[-1].train_loss < 0.2


@pytest.mark.parametrize("params", LAYERS)
def test_a_resumed_training_ends_with_the_same_weights(params, tmp_path, monkeypatch):
    training = {"steps": 12, "batch_size": 3, "validations": 2, "weight_averaging": 0.3}
    params = params | {"dropout": 0.2, "embedding_dropout": 0.1, "window_length": 4, "training": training}
    expected_model = build_stream_model(**params)
    expected_curve = fit_stream(expected_model)
    options = TrainerOptions("cpu", tmp_path / "checkpoint.pt")
    interrupt_after_checkpoint(monkeypatch, checkpoint_step=5, last_step=8)
    with pytest.raises(KeyboardInterrupt):
        fit_stream(build_stream_model(**params), options=options)
    model = build_stream_model(**params)
    assert fit_stream(model, options=options) == expected_curve
    assert have_equal_weights(model, expected_model)


def test_a_stream_has_no_end_token():
    assert randomize_weights(build_stream_model()).softmax(torch.randn(32)).softmax(0)[END] == 0


@pytest.mark.parametrize("unit", ["character", "word", "subword"])
@pytest.mark.parametrize("valid_fraction", [0, 0.1])
def test_the_python_calls_train_and_evaluate_on_a_users_file(unit, valid_fraction, tmp_path, monkeypatch, capsys):
    splits = prepare_stream(tmp_path, {"a.txt": STREAM * 3}, tokens={"unit": unit}, valid_fraction=valid_fraction)
    training = {"steps": 60, "learning_rate": 0.03, "validations": 2}
    model, curve = seqgen.train_model("lm", tmp_path / "prepared", hidden_size=32, embedding_size=16, training=training)
    metrics = seqgen.evaluate_model(model, tmp_path / "prepared")
    assert metrics["perplexity"] < metrics["baseline_perplexity"] / 2
    assert metrics["tokens"] == len(model.vocabulary.encode(splits[2]))
    assert ("valid_loss" in metrics) == curve["valid_loss"].notna().all() == (valid_fraction > 0)

    model.save(tmp_path / "model")
    arguments = ["score", str(tmp_path / "prepared/test.txt"), "--model", str(tmp_path / "model")]
    lines, _ = run_command(arguments, "", monkeypatch, capsys)
    assert f"loss: {round(metrics['loss'], 4)}" in lines


def test_a_stream_model_fills_a_gap_but_scores_no_separate_texts():
    model = build_stream_model()
    probabilities = [candidate.probability for candidate in fill(model, "the c□t sat", count=100).gaps[0].candidates]
    assert sum(probabilities) == pytest.approx(1)
    with pytest.raises(UserError, match="score_stream"):
        score_poems(model, [Prose("the cat")])
    with pytest.raises(UserError, match="bidirectional is true"):
        build_stream_model(bidirectional=True)
