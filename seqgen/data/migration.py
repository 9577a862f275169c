"""Upgrade models and prepared data of formats 1 and 2 to the current format, in memory, as they are read."""

import re
from pathlib import Path
from typing import Any

from seqgen.files import read_json, read_text

SPECIAL_TOKEN_COUNT = 4

# The format that introduced each file. In an older directory, the file's schema supplies its defaults.
FILE_FORMATS = {"tunebook.json": 2, "runs.json": 2, "scoring.json": 2, "decoding.json": 3}

# The renames of weight keys that each format introduced, by family. They are applied in order.
WEIGHT_RENAMES = {
    2: {
        "seq2seq": {
            r"^encoder\.(ahead|back)\.": r"encoder.layers.0.\1.",
            r"^norm\.": "norms.0.",
            r"^decoder\.": "layers.0.",
        },
    },
    3: {
        "lm": {
            r"^softmax\.project\.": "softmax.projection.",
            r"^tune\.": "label_embedding.",
            r"^clause\.": "clause_embedding.clause_index.",
            r"^place\.": "clause_embedding.position.",
            r"^rnn\.(\w+)_l(\d+)$": r"forward_layers.layers.\2.kernel.\1_l0",
            r"^back\.(\w+)_l(\d+)$": r"backward_layers.layers.\2.kernel.\1_l0",
        },
        "seq2seq": {
            r"^softmax\.project\.": "softmax.projection.",
            r"\.ahead\.": ".forward_layer.kernel.",
            r"\.back\.": ".backward_layer.kernel.",
            r"^encoder\.last\.": "encoder.projection.",
            r"^norms\.(\d+)\.": r"decoder.layers.\1.norm.",
            r"^layers\.(\d+)\.": r"decoder.layers.\1.recurrent_layer.kernel.",
            r"^attentions\.(\d+)\.(key|query)\.": r"decoder.layers.\1.attention.\2_projection.",
            r"^attentions\.(\d+)\.v$": r"decoder.layers.\1.attention.score_vector",
        },
        "pixelcnn": {
            r"^network\.first\.": "network.input_layer.",
            r"^network\.last\.": "network.output_layers.",
            r"^out\.": "channel_heads.0.",
            r"^later_colours\.1\.": "channel_heads.2.",
            r"^later_colours\.0\.": "channel_heads.1.",
            r"^classes\.": "class_embedding.",
        },
    },
}


def upgrade_weights(weights: dict[str, Any], family: str, format_version: int) -> dict[str, Any]:
    for version, renames in WEIGHT_RENAMES.items():
        if format_version < version:
            for pattern, replacement in renames.get(family, {}).items():
                weights = {re.sub(pattern, replacement, key): weight for key, weight in weights.items()}
    if format_version < 3 and len(weights.get("label_embedding.weight", ())) == SPECIAL_TOKEN_COUNT:
        # A model without labels added the unknown label's embedding at every step. Another summand absorbs it.
        unknown_label_embedding = weights.pop("label_embedding.weight")[-1]
        weights["clause_embedding.position.weight"] += unknown_label_embedding
    return weights


def read_prepared_format(data_directory: Path) -> int:
    """Return the format of a prepared data set. One without prepared.json has format 1."""
    path = data_directory / "prepared.json"
    return read_json(path)["format"] if path.exists() else 1


def read_upgraded_json(path: Path, format_version: int) -> Any:
    """Return the content that `path` would have in the current format."""
    if format_version >= 3:
        return read_json(path)
    if format_version < FILE_FORMATS.get(path.name, 1):
        return {}
    if path.name == "corpus.json":
        return {"kind": "prose" if is_format_2_prose(path.parent, format_version) else "poems"}
    content = read_json(find_stored_path(path))
    if not isinstance(content, dict):
        return content  # its schema reports the error
    if format_version == 1:
        content = upgrade_format_1_json(content, path)
    elif isinstance(content.get("tokenizer"), dict):
        content |= {"tokenizer": upgrade_format_2_tokenizer(content["tokenizer"], path)}
    if path.name == "source.json":
        content |= {"kind": "images" if "levels" in content else "tokens"}
    if path.name == "config.json" and path.with_name("tunes.json").exists():
        content |= {"clause_embeddings": True}  # every language model had them
    if path.name == "config.json" and path.with_name("images.json").exists():
        content |= {"distance_scaling": False}
    return content


def find_stored_path(path: Path) -> Path:
    """Return the path that the file had before format 3."""
    if path.name == "labels.json":
        return path.with_name("tunes.json")
    if path.name == "images.json" and not path.with_name("model.json").exists():
        return path.with_name("format.json")
    return path


def upgrade_format_1_json(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if path.name == "source.json":
        return {"tokenizer": {"unit": "pinyin"}, **content}
    if path.name == "images.json":
        size = content.pop("size", None)
        return {"height": size, "width": size, **content}
    if path.name == "config.json" and content.get("network") == "gated":
        return content | {"network": "dilated"}
    return content


def upgrade_format_2_tokenizer(tokenizer: dict[str, Any], path: Path) -> dict[str, Any]:
    """Format 2 split words at every punctuation mark, and its reader collapsed the white space of prose."""
    if tokenizer.get("unit") == "word":
        tokenizer = tokenizer | {"unit": "format_2_word"}
    return tokenizer | {"normalize": path.name == "vocabulary.json" and is_format_2_prose(path.parent, 2)}


def is_format_2_prose(directory: Path, format_version: int) -> bool:
    """Format 2 did not record the kind. Prose has no tunes besides the special tokens, and no n-gram checksums."""
    if format_version != 2:
        return False
    match read_json(directory / "tunes.json"), read_json(directory / "runs.json"):
        case {"counts": dict(counts)}, {"checksums": ""}:
            return len(counts) <= SPECIAL_TOKEN_COUNT
    return False


def read_upgraded_split(path: Path) -> str:
    """Before format 3, split files had no escape sequences, and each line of prose started with a colon."""
    text = read_text(path, keep_bom=True)
    format_version = read_prepared_format(path.parent)
    if format_version >= 3:
        return text
    if path.suffix == ".txt" and is_format_2_prose(path.parent, format_version):
        text = re.sub("(?m)^:", "", text)
    return text.replace("\\", "\\\\")
