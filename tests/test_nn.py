import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from seqgen.data.vocabulary import END, PAD
from seqgen.errors import UserError
from seqgen.lm.config import LanguageModelConfig
from seqgen.nn.config import FUSED_CELL_NAMES
from seqgen.nn.dropout import LockedDropout, TokenDropout
from seqgen.nn.embeddings import NgramEmbedding
from seqgen.nn.recurrent import CELLS, LayerStack, reverse_padded_sequences
from seqgen.nn.softmax import MIN_CONVOLUTION_ROWS, apply_linear
from seqgen.nn.state import select_state

from factories import build_language_model, randomize_weights


@pytest.mark.parametrize("name", FUSED_CELL_NAMES)
def test_a_plain_cell_and_its_fused_kernel_have_equal_outputs_states_and_gradients(name):
    plain = randomize_weights(CELLS[f"plain_{name}"](5, 7))
    fused = CELLS[name](5, 7)
    projections = plain.input_projection, plain.hidden_projection
    plain_weights = [layer.weight for layer in projections] + [layer.bias for layer in projections]
    fused.kernel.load_state_dict(dict(zip(fused.kernel.state_dict(), plain_weights, strict=True)))
    inputs = torch.randn(3, 6, 5)
    state = tuple(torch.randn_like(tensor) for tensor in plain.init_state(3))

    plain_outputs, plain_state = plain(inputs, state)
    fused_outputs, fused_state = fused(inputs, state)
    torch.testing.assert_close((plain_outputs, plain_state), (fused_outputs, fused_state))
    plain_gradients = torch.autograd.grad(plain_outputs.square().sum(), plain_weights)
    fused_gradients = torch.autograd.grad(fused_outputs.square().sum(), list(fused.parameters()))
    torch.testing.assert_close(plain_gradients, fused_gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", FUSED_CELL_NAMES)
def test_weights_in_bf16_keep_their_values_and_order(name):
    layer = CELLS[name](5, 7)
    expected = [weight.bfloat16() for weight in layer.parameters()]
    torch.testing.assert_close(layer.cast_weights(torch.bfloat16), expected)


@pytest.mark.parametrize("name", list(CELLS))
def test_two_forward_passes_with_reordered_state_rows_equal_one_pass(name):
    stack = LayerStack(CELLS[name], 5, 7, layer_count=2, dropout=0.0)
    inputs = torch.randn(3, 6, 5)
    expected, _ = stack(inputs, stack.init_state(3))
    _, state = stack(inputs[:, :4], stack.init_state(3))
    rows = torch.tensor([2, 0, 0, 1])
    outputs, _ = stack(inputs[rows, 4:], select_state(state, rows))
    torch.testing.assert_close(outputs, expected[rows, 4:])


def test_single_lstm_steps_equal_the_sequence_kernel():
    layer = CELLS["lstm"](5, 7).eval()
    inputs = torch.randn(3, 6, 5)
    state = layer.init_state(3)
    expected_outputs, expected_state = layer(inputs, state)
    for index in range(6):
        outputs, state = layer(inputs[:, [index]], state)
        torch.testing.assert_close(outputs, expected_outputs[:, [index]])
    torch.testing.assert_close(state, expected_state)


def test_weight_dropout_zeroes_recurrent_weights_only_and_only_in_training():
    layer = CELLS["lstm"](5, 20, weight_dropout=0.5)
    input_weight, hidden_weight, *_ = layer.cast_weights(torch.float32)
    assert torch.equal(input_weight, layer.kernel.weight_ih_l0)
    assert (hidden_weight == 0).float().mean().item() == pytest.approx(0.5, abs=0.05)
    assert torch.equal(layer.eval().cast_weights(torch.float32)[1], layer.kernel.weight_hh_l0)


def test_an_ngram_embedding_depends_on_the_last_tokens_only():
    embedding = NgramEmbedding(3, 4)
    tokens = torch.tensor([[5, 6, 7, 8], [9, 6, 7, 8], [5, 9, 7, 8], [5, 7, 6, 8]])
    vectors = embedding(tokens, embedding.init_state(4))[0][:, -1]
    assert [torch.equal(vector, vectors[0]) for vector in vectors] == [True, True, False, False]


def test_an_unknown_cell_is_rejected_with_the_valid_names():
    with pytest.raises(UserError, match=r'cell is "GUR"; choose from rnn, lstm, gru, plain_rnn'):
        LanguageModelConfig.validate_values({"dataset": "", "cell": "GUR"}, "params.yaml")


@given(st.lists(st.integers(1, 6), min_size=1))
def test_reversing_leaves_the_padding_at_the_end(lengths):
    rows = [list(range(1, length + 1)) for length in lengths]
    padded = torch.tensor([row + [0] * (6 - len(row)) for row in rows])
    expected = [row[::-1] + [0] * (6 - len(row)) for row in rows]
    assert reverse_padded_sequences(padded, torch.tensor(lengths)).tolist() == expected


@pytest.mark.parametrize(("dropout_class", "shared_axis"), [(LockedDropout, 1), (TokenDropout, 2)])
def test_dropout_shares_its_mask_along_one_axis_and_only_in_training(dropout_class, shared_axis):
    dropout = dropout_class(0.5)
    ones = torch.ones(4, 20, 30)
    outputs = dropout(ones)
    assert set(outputs.flatten().tolist()) == {0, 2}
    assert torch.equal(outputs.amin(shared_axis), outputs.amax(shared_axis))
    assert torch.equal(dropout.eval()(ones), ones)


def test_the_sampled_softmax_has_an_unbiased_denominator():
    softmax = randomize_weights(build_language_model()).softmax
    hidden = torch.randn(1, 1, 32)
    targets = torch.tensor([[7]])
    losses = torch.cat([softmax.compute_training_loss(hidden, targets, fraction=0.3) for _ in range(2000)])
    assert losses.std() > 0
    assert losses.exp().mean().item() == pytest.approx(softmax.compute_nll(hidden, targets).exp().item(), rel=0.03)


def test_label_smoothing_equals_torchs_over_the_tokens_that_can_occur():
    softmax = randomize_weights(build_language_model()).softmax
    hidden = torch.randn(2, 3, 32)
    targets = torch.tensor([[7, 5, END], [9, END, PAD]])
    logits = softmax(hidden)[..., END:].mT
    expected = F.cross_entropy(logits, targets - END, ignore_index=PAD - END, label_smoothing=0.2, reduction="none")
    torch.testing.assert_close(softmax.compute_training_loss(hidden, targets, label_smoothing=0.2), expected.sum(1))


@torch.no_grad()
def test_the_output_layer_as_a_convolution_equals_the_matrix_product():
    x = torch.randn(2, MIN_CONVOLUTION_ROWS, 8)
    weight = torch.randn(11, 8)
    bias = torch.randn(11)
    torch.testing.assert_close(apply_linear(x, weight, bias), x @ weight.T + bias)
