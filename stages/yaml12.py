"""Make PyYAML, which implements YAML 1.1, read and write plain scalars as DVC's YAML 1.2 parser does.

In YAML 1.2, `1e-5` is a float, `no` and `1:30` are strings, `010` is ten, and a duplicate key is an error.
"""

import math
import re
from typing import Any

import yaml
from yaml.constructor import ConstructorError

TAG_PREFIX = "tag:yaml.org,2002:"

# The plain scalars that are not strings, by tag. Beyond YAML 1.2's core schema, DVC has `0b`, `_` and `<<`.
SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+|[0-9][0-9_]*)",
    "float": (
        r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?"
        r"|[-+]?\.[0-9_]+([eE][-+][0-9]+)?"
        r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
    ),
    "timestamp": r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "merge": r"<<",
}
INTEGER_BASES = {"0b": 2, "0o": 8, "0x": 16}


class Loader(yaml.SafeLoader):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        text = node.value.replace("_", "")
        prefix = text.lstrip("+-")[:2]
        return int(text, INTEGER_BASES.get(prefix, 10))

    def compose_mapping_node(self, anchor: str | None) -> yaml.MappingNode:
        """Reject a duplicate key. This runs before `<<` adds its keys, which a mapping may override."""
        node = super().compose_mapping_node(anchor)
        keys = set()
        for key_node, _ in node.value:
            key = (key_node.tag, str(key_node.value))
            if key in keys:
                raise ConstructorError(problem=f'duplicate key "{key_node.value}"', problem_mark=key_node.start_mark)
            keys.add(key)
        return node


class Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Quotes a string that either version of YAML would read as another type, and writes no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        return True  # an anchor would break `dvc exp run -S`

    def represent_string(self, text: str) -> yaml.ScalarNode:
        style = None if text.isprintable() else '"'  # only double quotes escape a line break
        return self.represent_scalar(f"{TAG_PREFIX}str", text, style)


Dumper.add_representer(str, Dumper.represent_string)
Loader.add_constructor(f"{TAG_PREFIX}int", Loader.construct_integer)
for tag, pattern in SCALAR_PATTERNS.items():
    for resolver_class in (Loader, Dumper):
        resolver_class.add_implicit_resolver(TAG_PREFIX + tag, re.compile(rf"(?:{pattern})\Z"), None)


def parse_yaml(text: str) -> Any:
    return yaml.load(text, Loader)


def format_value(value: Any) -> str:
    """Return `value` as one line of YAML."""
    text = yaml.dump(value, Dumper=Dumper, default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.removesuffix("\n...\n").rstrip("\n")  # `...` ends the document after a plain scalar
