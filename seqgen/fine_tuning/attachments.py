"""Merge the tunebooks and the n-gram indexes of a parent and of its child's poems.

Both are handled as JSON, without `seqgen.ci`, so that editing that package retrains no child.
"""

import base64
import re
from typing import Any

import numpy as np

Document = dict[str, Any]  # empty in a model of format 1


def merge_attachments(parent: dict[str, Document], data: dict[str, Document]) -> dict[str, Document]:
    return {
        "tunebook": merge_tunebooks(parent["tunebook"], data["tunebook"]),
        "runs": merge_ngram_indexes(parent["runs"], data["runs"]),
    }


def merge_tunebooks(parent: Document, data: Document) -> Document:
    """Keep all of the parent's forms, and add each form whose clause lengths are new to its tune."""
    tunes = dict(parent.get("tunes", {}))
    for name, new_forms in data.get("tunes", {}).items():
        tune = parent.get("aliases", {}).get(name, name)
        forms = tunes.get(tune, [])
        known_lengths = [get_clause_lengths(form) for form in forms]
        tunes[tune] = forms + [form for form in new_forms if get_clause_lengths(form) not in known_lengths]
    tables = {key: data.get(key, {}) | parent.get(key, {}) for key in ("aliases", "rhyme_words", "usual_tones")}
    aliases = tables["aliases"]
    tables["aliases"] = {alias: tune for alias, tune in aliases.items() if tune in tunes and alias not in tunes}
    return {"tunes": tunes, **tables}


def get_clause_lengths(form: Document) -> list[int]:
    return [len(clause) for clause in re.findall(r"\w+", form["template"])]


def merge_ngram_indexes(parent: Document, data: Document) -> Document:
    """Each index is sorted 32-bit checksums in base64; see `seqgen.ci.ngrams`."""
    content = b"".join(base64.b64decode(index.get("checksums", "")) for index in (parent, data))
    checksums = np.unique(np.frombuffer(content, "<u4"))
    return {"checksums": base64.b64encode(checksums.tobytes()).decode()}
