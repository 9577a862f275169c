"""Read and split one continuous text. No character of it is changed, added or dropped."""

import re
from pathlib import Path

from seqgen.ci.ngrams import NgramIndex
from seqgen.ci.tunebook import Tunebook
from seqgen.data.texts import Corpus, split_chunks
from seqgen.data.tokenizer import Tokenizer
from seqgen.data.vocabulary import Vocabulary
from seqgen.errors import UserError
from seqgen.files import read_text, write_text
from seqgen.preprocessing.config import StreamConfig
from seqgen.preprocessing.source import Source, get_format_suffix
from seqgen.preprocessing.splits import SPLITS, assign_file_splits, find_named_splits
from seqgen.preprocessing.texts import PLAIN_SUFFIXES, PROSE_CLAUSE_DELIMITERS, build_tokenizer

MAX_SOURCE_BYTES = 10**9
MAX_WORD_LENGTH = 100  # a split's boundary moves at most this many characters to reach the end of a word
WORD_END = re.compile(r"(?<=\S)\s")


def read_stream_files(source: Source, encoding: str) -> dict[Path, str]:
    """Return the content of each plain text file, by its relative path, in order of name."""
    files = source.list_files(lambda path: get_format_suffix(path) in PLAIN_SUFFIXES)
    byte_count = sum(path.stat().st_size for path in files.values())
    if byte_count > MAX_SOURCE_BYTES:
        raise UserError(f"{source.path} has {byte_count:,} bytes of text; the limit is {MAX_SOURCE_BYTES:,}")
    texts = {name: read_text(path, encoding) for name, path in files.items()}
    if not any(texts.values()):
        raise UserError(f"{source.path} has no text{source.describe_dropped()}; give it a .txt file")
    return texts


def split_stream(config: StreamConfig, source: Source) -> dict[str, str]:
    """Return the text of each split. One that no file gives is cut from the end of the training files."""
    texts = read_stream_files(source, config.encoding)
    file_splits = assign_file_splits(find_named_splits(texts), config.splits)
    splits = {split: "".join(text for name, text in texts.items() if file_splits[name] == split) for split in SPLITS}
    text = splits["train"]
    held_out_fraction = 0.0
    for split, fraction in (("test", config.test_fraction), ("valid", config.valid_fraction)):
        if split in file_splits.values() or fraction == 0:
            continue
        held_out_fraction += fraction
        start = int(len(text) * (1 - held_out_fraction))
        if config.tokens.unit == "word":
            word_end = WORD_END.search(text, start, start + MAX_WORD_LENGTH)
            start = word_end.end() if word_end else start
        splits[split] = splits["train"][start:]
        splits["train"] = splits["train"][:start]
    return splits


def prepare_stream(config: StreamConfig, source: Source, output_directory: Path) -> dict[str, str]:
    splits = split_stream(config, source)
    tokenizer = build_tokenizer(config.tokens, split_chunks(splits["train"]), keep_whitespace=True)
    for split, text in splits.items():
        is_optional = split == "valid" and config.valid_fraction == 0
        if not is_optional and not has_tokens(text, tokenizer):
            sizes = ", ".join(f"{len(text):,} {split}" for split, text in splits.items())
            raise UserError(f"{source.path} leaves no token for the {split} split; the characters are {sizes}")
        write_text(output_directory / f"{split}.txt", text)

    vocabulary = Vocabulary.from_texts(split_chunks(splits["train"]), config.min_count, tokenizer)
    metadata = {
        "vocabulary": vocabulary.remove_end_token(),
        "labels": Vocabulary.from_tokens([], 1),
        "corpus": Corpus(kind="text", clause_delimiters=PROSE_CLAUSE_DELIMITERS),
        "tunebook": Tunebook(),
        "runs": NgramIndex(),
    }
    for name, content in metadata.items():
        content.write(output_directory / f"{name}.json")
    return splits


def has_tokens(text: str, tokenizer: Tokenizer) -> bool:
    return any(map(tokenizer.tokenize, split_chunks(text)))
