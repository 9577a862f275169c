"""Convert a user's text to the spelling of the model's corpus."""

from seqgen.data.chinese import simplify
from seqgen.data.poems import normalize_verse
from seqgen.data.vocabulary import Vocabulary
from seqgen.lm.model import LanguageModel


def normalize_input(model: LanguageModel, text: str) -> str:
    """Return `text` with the punctuation and the script of the model's poems. Other text is returned unchanged."""
    if model.corpus.kind != "poems":
        return text
    return simplify_unknown_characters(model.vocabulary, normalize_verse(text))


def simplify_unknown_characters(vocabulary: Vocabulary, text: str) -> str:
    """Simplify `text` if that makes an unknown character known. A simplified corpus has 乾 and 於 too."""
    known_characters = vocabulary.characters
    if known_characters.issuperset(text):
        return text
    pairs = list(zip(text, simplify(text), strict=True))
    if not any(new in known_characters and old not in known_characters for old, new in pairs):
        return text
    return "".join(new if new in known_characters else old for old, new in pairs)
