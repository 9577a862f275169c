import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqgen.data.texts import Prose
from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import BEGIN, UNKNOWN
from seqgen.errors import UserError
from seqgen.lm.generate import BLOCK_LENGTH, generate

from factories import (
    POEMS,
    STREAM,
    build_model,
    build_stream_model,
    memorize_examples,
    randomize_weights,
    run_command,
)

pytestmark = pytest.mark.filterwarnings("ignore:the model reads these tokens")

TOKENIZERS = {
    "character": Tokenizer(lowercase=True),
    "word": Tokenizer(unit="word", keep_whitespace=True),
    "word and mark": Tokenizer(unit="word", keep_whitespace=True, split_punctuation=True),
    "subword": Tokenizer(unit="subword", keep_whitespace=True).learn_subwords([STREAM], 60),
}
MODELS = {name: build_stream_model(tokenizer=tokenizer) for name, tokenizer in TOKENIZERS.items()}


@pytest.mark.parametrize("name", MODELS)
@given(prompt=st.text("The cat,Ω\n\t", max_size=12))
def test_the_prompt_is_kept_exactly_and_the_parts_join_to_the_first_text(name, prompt):
    parts = []
    texts = generate(MODELS[name], prompt, 20, 2, seed=0, on_text=parts.append)
    assert all(text.startswith(prompt) and len(text) > len(prompt) for text in texts)
    assert "".join(parts) == texts[0] != texts[1]


@pytest.mark.parametrize("params", [{"ngram_order": 3}, {"cell": "transformer", "context_length": 6}])
def test_greedy_generation_equals_one_whole_forward_pass_for_each_token(params, monkeypatch):
    model = randomize_weights(build_stream_model(**params))
    monkeypatch.setattr(type(model), "cpu_eval_batch_tokens", 4)
    ids = [BEGIN, *model.vocabulary.encode("the cat sat")]
    for _ in range(2 * BLOCK_LENGTH + 3):
        hidden, _ = model(torch.tensor([UNKNOWN]), torch.tensor([ids]), model.init_state(1))
        ids.append(UNKNOWN + 1 + int(model.softmax(hidden[0, -1])[UNKNOWN + 1 :].argmax()))
    expected = model.vocabulary.decode(ids[1:])
    assert generate(model, "the cat sat", 2 * BLOCK_LENGTH + 3, 2, temperature=0) == [expected] * 2


@pytest.mark.parametrize("prompt", ["the cat", "the cat ", "the  cat\n"])
def test_a_word_model_adds_whole_words_with_single_spaces(prompt):
    (text,) = generate(MODELS["word"], prompt, 40, seed=0)
    assert len(TOKENIZERS["word"].tokenize(text)) == len(TOKENIZERS["word"].tokenize(prompt)) + 40
    assert "  " not in text[len(prompt) - 1 :]


def test_a_model_of_separate_texts_stops_at_the_end_of_its_text_or_at_the_length():
    model = memorize_examples("lm", examples=[Prose("the cat sat down.")], kind="prose", steps=60)
    assert generate(model, "the c", temperature=0) == ["the cat sat down."]
    assert generate(model, "the c", 4, temperature=0) == ["the cat s"]


def test_a_model_of_poems_generates_too():
    assert set(generate(memorize_examples("lm"), count=20, temperature=0, seed=0)) == {poem.text for poem in POEMS}


def test_unknown_tokens_of_the_prompt_are_named():
    with pytest.warns(UserWarning, match=r"as unknown: \['Ω'\]"):
        generate(build_stream_model(), "the Ω", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"length": 0}, "length"), ({"length": 10**6, "count": 11}, "product"), ({"prompt": 5}, "prompt")],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        generate(MODELS["character"], **arguments)


def test_a_bidirectional_model_is_rejected():
    with pytest.raises(UserError, match="bidirectional"):
        generate(build_model("lm", bidirectional=True))


def test_the_command_prints_the_texts_of_the_python_call(tmp_path, monkeypatch, capsys):
    MODELS["character"].save(tmp_path)
    expected = generate(MODELS["character"], " the\n", 30, 2, seed=1)
    arguments = ["generate", "--model", str(tmp_path), "--prompt", " the\n", "--length", "30", "-n", "2", "--seed", "1"]
    assert run_command(arguments, "", monkeypatch, capsys) == (("\n\n".join(expected) + "\n").splitlines(), None)
    lines, _ = run_command([*arguments, "--json"], "", monkeypatch, capsys)
    assert list(map(json.loads, lines)) == [{"text": text} for text in expected]
    assert {len(text) for text in expected} == {35}
