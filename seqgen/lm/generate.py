"""Sample texts from a language model, one token at a time, without constraints."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import BEGIN, END, UNKNOWN
from seqgen.errors import UserError
from seqgen.lm.model import LanguageModel
from seqgen.nn.graphs import GPU_POLL_INTERVAL, graph_recurrence
from seqgen.nn.state import State, select_state
from seqgen.search.sampling import Sampler
from seqgen.training.device import float32_inference

DEFAULT_TEMPERATURE = 0.8
MAX_PROMPT_CHARACTERS = 1_000_000
MAX_TOTAL_TOKENS = 10_000_000  # over all texts of one request
BATCH_SIZE = 256
GPU_BATCH_SIZE = 2048
BLOCK_LENGTH = GPU_POLL_INTERVAL  # tokens that are sampled between two reads from the device


def generate(
    model: LanguageModel,
    prompt: str = "",
    length: int | None = None,
    count: int = 1,
    *,
    temperature: float = DEFAULT_TEMPERATURE,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    on_text: Callable[[str], None] | None = None,
) -> list[str]:
    """Return `count` texts, each of them `prompt` followed by `length` sampled tokens.

    A model of separate texts stops sooner if it ends its text. `on_text` gets the first text in parts, as it grows.
    """
    length = model.corpus.max_sample_length if length is None else length
    if model.config.bidirectional:
        raise UserError("a bidirectional model fills gaps and cannot generate text; name another model")
    if not isinstance(prompt, str) or len(prompt) > MAX_PROMPT_CHARACTERS:
        raise UserError(f"prompt must be a string of at most {MAX_PROMPT_CHARACTERS:,} characters")
    if count < 1 or length < 1 or count * length > MAX_TOTAL_TOKENS:
        raise UserError(
            f"count ({count}) and length ({length}) must be at least 1, and their product at most {MAX_TOTAL_TOKENS:,}"
        )
    sampler = Sampler(temperature, seed, top_k, top_p)
    tokenizer = model.vocabulary.tokenizer
    prompt_tokens = tokenizer.tokenize_prompt(prompt)
    unknown_tokens = [token for token in dict.fromkeys(prompt_tokens) if token not in model.vocabulary.ids]
    if unknown_tokens:
        warnings.warn(f"the model reads these tokens of the prompt as unknown: {unknown_tokens[:10]}", stacklevel=2)

    texts = [GrowingText(tokenizer, prompt, prompt_tokens) for _ in range(count)]
    if on_text:
        on_text(prompt)
    labels = sample_frequent_labels(model, count, sampler)
    for index, tokens in iterate_samples(model, labels, prompt_tokens, length, sampler):
        part = texts[index].append_tokens(tokens)
        if on_text and index == 0:
            on_text(part)
    return ["".join(text.parts) for text in texts]


class GrowingText:
    """A prompt, which stays exactly as it is, and the text of the tokens that are appended to it."""

    def __init__(self, tokenizer: Tokenizer, prompt: str, prompt_tokens: list[str]) -> None:
        self.tokenizer = tokenizer
        self.parts = [prompt]
        self.last_tokens = prompt_tokens[-1:]  # the token before a word decides whether a space separates them

    def append_tokens(self, tokens: list[str]) -> str:
        """Return the text that `tokens` add."""
        context = self.tokenizer.detokenize(self.last_tokens)
        part = self.tokenizer.detokenize(self.last_tokens + tokens).removeprefix(context)
        if self.tokenizer.unit_name == "word" and self.parts[-1][-1:].isspace():
            part = part.removeprefix(" ")
        self.parts.append(part)
        self.last_tokens = (self.last_tokens + tokens)[-1:]
        return part


def sample_frequent_labels(model: LanguageModel, count: int, sampler: Sampler) -> list[str]:
    """Return `count` labels, sampled in proportion to their frequency. They are empty for a model without labels."""
    labels = list(model.labels.ids) or [""]
    return sampler.sample_items(labels, [model.labels.counts.get(label, 1) for label in labels], count)


def generate_texts(
    model: LanguageModel, labels: list[str], prompt: str, sampler: Sampler, final_token: str | None = None
) -> list[str]:
    """Return one text for each of `labels`. It starts with `prompt`, and ends with `final_token` if that is set."""
    tokenizer = model.vocabulary.tokenizer
    max_length = model.corpus.max_sample_length
    prompt_tokens = tokenizer.tokenize_prompt(prompt)
    if len(prompt_tokens) >= max_length:
        raise UserError(
            f"the prefix to continue has {len(prompt_tokens)} tokens; a whole text has at most {max_length}"
        )
    texts = [list(prompt_tokens) for _ in labels]
    length = max_length - len(prompt_tokens)
    for index, tokens in iterate_samples(model, labels, prompt_tokens, length, sampler, final_token):
        texts[index] += tokens
    truncated_count = sum(len(tokens) == max_length for tokens in texts)
    if truncated_count and not model.corpus.is_stream:
        warnings.warn(f"{truncated_count} text(s) were cut at the limit of {max_length:,} tokens", stacklevel=2)
    return list(map(tokenizer.detokenize, texts))


# The sampling loop.


class SamplingState(NamedTuple):
    """One row for each text that is being sampled."""

    labels: Tensor  # (rows,)
    last_tokens: Tensor  # (rows, 1)
    model_state: State  # before `last_tokens`
    quantiles: Tensor  # (rows, BLOCK_LENGTH): the random number for each position of the current block
    outputs: Tensor  # (rows, BLOCK_LENGTH): the tokens of that block
    positions: Tensor  # (rows, 1): of the next token in that block


def sample_next_token(
    model: LanguageModel, sampler: Sampler, final_id: int | None, state: SamplingState
) -> SamplingState:
    """Feed each row's last token to the model, and sample the next. A row that has ended gets end tokens."""
    hidden, model_state = model(state.labels, state.last_tokens, state.model_state)
    logits = model.softmax(hidden[:, 0])
    logits[:, UNKNOWN].fill_(-torch.inf)
    if final_id is not None:
        logits[:, END].masked_fill_(state.last_tokens[:, 0] != final_id, -torch.inf)
    tokens = sampler.select_indices(logits, state.quantiles.gather(1, state.positions))
    tokens = tokens.masked_fill(state.last_tokens == END, END)
    outputs = state.outputs.scatter_(1, state.positions, tokens)
    return state._replace(last_tokens=tokens, model_state=model_state, outputs=outputs, positions=state.positions + 1)


def iterate_samples(
    model: LanguageModel,
    labels: list[str],
    prompt_tokens: list[str],
    length: int,
    sampler: Sampler,
    final_token: str | None = None,
) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of a text and its next tokens, until each text has ended or has `length` new tokens."""
    vocabulary = model.vocabulary
    final_id = vocabulary.ids.get(final_token) if final_token else None
    prompt = torch.tensor([BEGIN, *vocabulary.tokens_to_ids(prompt_tokens)], device=model.device)
    label_ids = torch.tensor(model.labels.tokens_to_ids(labels), device=model.device)
    batch_size = BATCH_SIZE if label_ids.is_cpu else GPU_BATCH_SIZE
    step = graph_recurrence(partial(sample_next_token, model, sampler, final_id), model.uses_cuda_graphs)

    for first_index in range(0, len(labels), batch_size):
        state = read_prompt(model, label_ids[first_index : first_index + batch_size], prompt)
        row_count = len(state.labels)
        rows = list(range(row_count))  # of the batch, for each row of `state`
        for start in range(0, length, BLOCK_LENGTH):
            quantiles = sampler.draw_quantiles((row_count, BLOCK_LENGTH), torch.device("cpu"))[rows]
            state, block = sample_block(step, state, quantiles.to(model.device), min(BLOCK_LENGTH, length - start))
            for row, ids in zip(rows, block, strict=True):
                yield first_index + row, [vocabulary.tokens[index] for index in ids if index != END]
            active_rows = [row for row, ids in enumerate(block) if ids[-1] != END]
            if not active_rows:
                break
            if label_ids.is_cpu and len(active_rows) < len(rows):  # a GPU would gain nothing from fewer rows
                state = select_state(state, torch.tensor(active_rows))
                rows = [rows[row] for row in active_rows]


@float32_inference()
def read_prompt(model: LanguageModel, labels: Tensor, prompt: Tensor) -> SamplingState:
    """Return the state before the first sampled token. Rows without different labels share one pass over `prompt`."""
    row_count = len(labels)
    distinct_labels = labels if model.labels.ids else labels[:1]
    model_state = model.init_state(len(distinct_labels))
    for start in range(0, len(prompt) - 1, model.cpu_eval_batch_tokens):
        tokens = prompt[:-1][start : start + model.cpu_eval_batch_tokens]
        _, model_state = model(distinct_labels, tokens.expand(len(distinct_labels), -1), model_state)
    model_state = select_state(model_state, torch.arange(row_count, device=model.device) % len(distinct_labels))
    outputs = labels.new_zeros(row_count, BLOCK_LENGTH)
    last_tokens = prompt[-1:].expand(row_count, 1)
    return SamplingState(labels, last_tokens, model_state, outputs.float(), outputs, torch.zeros_like(last_tokens))


@float32_inference()
def sample_block(
    step: Callable[[SamplingState], SamplingState], state: SamplingState, quantiles: Tensor, token_count: int
) -> tuple[SamplingState, list[list[int]]]:
    """Return the state after `token_count` steps, and each row's new token ids."""
    state = state._replace(quantiles=quantiles, outputs=state.outputs.clone(), positions=state.positions * 0)
    for _ in range(token_count):
        state = step(state)
    return state, state.outputs[:, :token_count].tolist()
