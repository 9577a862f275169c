"""Small models and data for tests."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from seqgen.data.images import ImageFormat
from seqgen.data.pairs import Decoding, Pair
from seqgen.data.poems import Poem
from seqgen.data.texts import Corpus, Prose, get_label
from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import Vocabulary
from seqgen.lm.config import LanguageModelConfig
from seqgen.lm.model import LanguageModel
from seqgen.pixelcnn.config import PixelCNNConfig
from seqgen.pixelcnn.model import PixelCNN
from seqgen.seq2seq.config import TranslatorConfig
from seqgen.seq2seq.model import Translator
from seqgen.training.checkpoint import CheckpointTimer
from seqgen.training.loop import TrainerOptions, fit_model

CHECKOUT = Path(__file__).parent.parent
FAMILY_NAMES = ["lm", "seq2seq", "pixelcnn"]

POEMS = [
    Poem("水调歌头", "明月几时有，把酒问青天。"),
    Poem("如梦令", "知否，知否，应是绿肥红瘦。"),
    Poem("浣溪沙", "一曲新词酒一杯。去年天气旧亭台。夕阳西下几时回。"),
]
PAIRS = [
    Pair("ming yue ji shi you", "明月几时有"),
    Pair("ba jiu wen qing tian", "把酒问青天"),
    Pair("zhi fou", "知否"),
    Pair("ying shi lv fei hong shou", "应是绿肥红瘦"),
]
IMAGES = np.random.default_rng(0).integers(0, 4, (7, 6, 6), dtype=np.uint8)
TRAIN_EXAMPLES = {"lm": POEMS, "seq2seq": PAIRS, "pixelcnn": IMAGES}
VALID_EXAMPLES = {
    "lm": [Poem("水调歌头", "把酒问明月，几时有青天。"), Poem("如梦令", "知否，应是红瘦绿肥。")],
    "seq2seq": [Pair("ba jiu wen ming yue", "把酒问明月"), Pair("ying shi hong shou", "应是红瘦")],
    "pixelcnn": np.random.default_rng(1).integers(0, 4, (3, 6, 6), dtype=np.uint8),
}
STREAM = "the cat sat on the mat,\nand  a dog ran to the cat.\n\n" * 8
QIN_GUAN = "漠漠轻寒上小楼。晓阴无赖似穷秋。淡烟流水画屏幽。自在飞花轻似梦，无边丝雨细如愁。宝帘闲挂小银钩。"


def build_language_model(examples=POEMS, tokenizer=None, kind="poems", **params):
    config = LanguageModelConfig(**{"dataset": "", "embedding_size": 16, "hidden_size": 32} | params)
    vocabulary = Vocabulary.from_texts([example.text for example in examples], 1, tokenizer or Tokenizer())
    labels = Vocabulary.from_tokens([[label] for label in map(get_label, examples) if label], 1)
    model = LanguageModel(config, vocabulary, labels, Corpus(kind=kind))
    model.attachments = {name: {} for name in model.attachment_names}
    return model.eval()


def build_stream_model(text=STREAM, tokenizer=None, **params):
    torch.manual_seed(0)
    model = build_language_model([Prose(text)], tokenizer, "text", **params)
    stream_model = LanguageModel(model.config, model.vocabulary.remove_end_token(), model.labels, model.corpus)
    stream_model.attachments = model.attachments
    return stream_model.eval()


def build_translator(examples=PAIRS, unit="pinyin", **params):
    config = TranslatorConfig(**{"dataset": "", "embedding_size": 16, "hidden_size": 16} | params)
    sources, targets = zip(*examples, strict=True)
    source_tokenizer = Tokenizer(unit=unit)
    target_tokenizer = Tokenizer()
    if unit == "subword":
        source_tokenizer = Tokenizer(unit=unit, lowercase=True).learn_subwords(sources, 60)
        target_tokenizer = Tokenizer(unit=unit).learn_subwords(targets, 60)
    source = Vocabulary.from_texts(sources, 1, source_tokenizer)
    target = Vocabulary.from_texts(targets, 1, target_tokenizer)
    return Translator(config, source, target, Decoding()).eval()


def build_pixelcnn(examples=IMAGES, size=6, levels=4, width=None, image_channels=1, **params):
    config = PixelCNNConfig(**{"dataset": "", "channels": 8, "blocks": 4} | params)
    classes = {"Ankle boot": 3, "bag": 1} if config.conditional else {}
    images = ImageFormat(height=size, width=width or size, channels=image_channels, levels=levels, classes=classes)
    return PixelCNN(config, images).eval()


def build_model(family, **params):
    """Build a model whose weights depend on its `seed` param only."""
    torch.manual_seed(params.get("seed", 0))
    return {"lm": build_language_model, "seq2seq": build_translator, "pixelcnn": build_pixelcnn}[family](**params)


def encode_examples(model, examples=None):
    """Encode `examples`, by default the family's training examples."""
    examples = TRAIN_EXAMPLES[model.family] if examples is None else examples
    if model.family == "lm":
        return model.encode_texts(examples)
    if model.family == "seq2seq":
        return model.encode_pairs(*zip(*examples, strict=True))
    return model.encode_images(examples)


def train_small_model(family, options=None, valid_examples=None, **params):
    """Train on the `examples` param and validate on held-out examples. Return the model and its learning curve."""
    model = build_model(family, **params)
    train_set = encode_examples(model, params.get("examples"))
    valid_set = encode_examples(model, VALID_EXAMPLES[family] if valid_examples is None else valid_examples)
    return model, fit_model(model, train_set, valid_set, options or TrainerOptions("cpu"))


def memorize_examples(family, device="cpu", steps=150, **params):
    """Return a model that reproduces its training examples, for tests of generation. Those select its weights too."""
    examples = params.get("examples", TRAIN_EXAMPLES[family])
    training = {"steps": steps, "learning_rate": 0.02}
    model, _ = train_small_model(family, TrainerOptions(device), examples, training=training, **params)
    return model


def interrupt_after_checkpoint(monkeypatch, checkpoint_step, last_step):
    """Make the next training save a checkpoint at one step and stop at a later one. Return the list of steps made."""
    steps = []

    def record_step(_timer):
        steps.append(len(steps) + 1)
        if len(steps) == last_step:
            raise KeyboardInterrupt
        return len(steps) == checkpoint_step

    monkeypatch.setattr(CheckpointTimer, "record_step", record_step)
    return steps


def randomize_weights(model, std=0.3):
    """Give every weight a random value, since a weight of zero could hide an error."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=std)
    return model


def have_equal_weights(first_model, second_model):
    pairs = zip(first_model.parameters(), second_model.parameters(), strict=True)
    return all(torch.equal(first, second) for first, second in pairs)


def read_code_blocks(page, language=None):
    """Return the fenced code blocks of a Markdown file in the checkout, by default those of every language."""
    blocks = re.findall(r"```(\w*)\n(.*?)```", (CHECKOUT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [code for block_language, code in blocks if language in (None, block_language)]


def run_command(arguments, standard_input, monkeypatch, capsys):
    """Run `seqgen ARGUMENTS` in this process. Return its output lines, and its exit status or error message."""
    from seqgen.cli import main

    monkeypatch.setattr(sys, "argv", ["seqgen", *arguments])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(standard_input.encode())))
    with pytest.raises(SystemExit) as exit_info:
        main()
    return capsys.readouterr().out.splitlines(), exit_info.value.code
