from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqgen.training.batches import Batch, ExampleDataset, bucket_by_length, pad_batch_shape, round_up_bits
from seqgen.training.step import LossModule

from factories import TRAIN_EXAMPLES, build_model, encode_examples, randomize_weights

LENGTHS = st.lists(st.integers(1, 50), min_size=1)


def assert_partition_within_limit(batches, lengths, max_tokens):
    assert sorted(torch.cat(batches).tolist()) == list(range(len(lengths)))
    assert all(len(indices) == 1 or len(indices) * lengths[indices].max() <= max_tokens for indices in batches)


@given(LENGTHS, st.integers(1, 100))
def test_buckets_hold_every_row_once_within_the_token_limit(lengths, max_tokens):
    lengths = torch.tensor(lengths)
    assert_partition_within_limit(
        bucket_by_length(torch.arange(len(lengths)), lengths, max_tokens), lengths, max_tokens
    )


@given(LENGTHS, st.integers(1, 20))
def test_an_epoch_holds_every_row_once_within_the_token_limit(lengths, batch_size):
    dataset = ExampleDataset((), torch.tensor(lengths))
    max_tokens = dataset.count_batch_tokens(batch_size)
    batch_count = len(bucket_by_length(torch.arange(len(dataset)), dataset.lengths, max_tokens))
    batches = list(islice(dataset.iterate_batch_indices(batch_size, seed=0), batch_count))
    assert_partition_within_limit(batches, dataset.lengths, max_tokens)


def test_each_epoch_has_a_new_order():
    batches = list(islice(ExampleDataset((), torch.full((20,), 3)).iterate_batch_indices(4, seed=0), 10))
    first_epoch = torch.cat(batches[:5]).tolist()
    second_epoch = torch.cat(batches[5:]).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(20))
    assert first_epoch != second_epoch


@pytest.mark.parametrize("lengths", [[10] * 17, [10] * 16 + [17]])
def test_one_example_more_than_batch_size_makes_no_batch_of_one(lengths):
    batches = islice(ExampleDataset((), torch.tensor(lengths)).iterate_batch_indices(16, seed=0), 4)
    assert {len(indices) for indices in batches} == {8, 9}


@given(st.integers(1, 5000), st.integers(1, 4))
def test_rounding_gives_the_least_number_with_bit_count_significant_bits(value, bit_count):
    expected = next(number for number in range(value, 2 * value) if len(f"{number:b}".rstrip("0")) <= bit_count)
    assert round_up_bits(value, bit_count) == expected


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("lm", {"softmax_fraction": 1.0}),
        ("seq2seq", {"softmax_fraction": 1.0, "label_smoothing": 0.1, "encoder_layers": 2}),
        ("seq2seq", {"softmax_fraction": 1.0, "attention": "none"}),
        ("pixelcnn", {}),
    ],
)
def test_padding_a_batch_changes_no_gradient(family, params):
    model = randomize_weights(build_model(family, training={"precision": "float32"}, **params))
    examples = TRAIN_EXAMPLES[family]
    if family == "seq2seq":
        examples = [*examples, (examples[0].source + " " + examples[1].source, "明月")]
    dataset = encode_examples(model, examples)
    batch = Batch(dataset.get_rows(torch.arange(5) % len(dataset)), torch.rand(5))
    padded_batch = pad_batch_shape(batch)
    assert len(padded_batch.loss_weights) == 6
    assert family == "pixelcnn" or padded_batch.tensors[1].shape[1] > batch.tensors[1].shape[1]

    def compute_gradients(batch):
        loss, _ = LossModule(model)(batch, ())
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    torch.testing.assert_close(compute_gradients(padded_batch), compute_gradients(batch), atol=1e-4, rtol=1e-4)
