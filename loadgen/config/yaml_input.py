"""YAML from files and flags, read so that nothing that was typed is lost.

YAML alone reads the tag `007` as 7, the model `1.10` as 1.1 and `no` as false. Here an unquoted word becomes a number
or a boolean only if it can be written back as it was typed. Otherwise it stays text until its setting is known.
"""

import math
import re
from typing import Any

import yaml

from loadgen.errors import BadInput

MAX_VALUES = 100_000
INTEGERS = range(-(1 << 63), 1 << 64)  # what a request or a run folder can hold
SPACE_HINT = "Put a space after each colon, as in `key: value`."

_WORD_TAG = "!word"
_NULLS = ("", "~", "null", "Null", "NULL")
SWITCH_WORDS = {"yes": True, "no": False, "on": True, "off": False}
_BOOLEANS = {"true": True, "false": False} | SWITCH_WORDS
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30}|0x[0-9a-fA-F]{1,30}|0b[01]{1,64})")
# As in YAML 1.1, an exponent has a sign: `1e3` is more often a name or a hash than a number.
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?")
_KEY_WITHOUT_SPACE = re.compile(r"\s*[A-Za-z_][\w.-]*:[^\s/]")


class Unquoted(str):
    """A word such as `1.10` or `no`: this text for a setting that takes text, and `value` for any other."""

    __slots__ = ()

    @property
    def value(self) -> bool | int | float | None:
        """None if the word can only be text."""
        if self.lower() in _BOOLEANS:
            return _BOOLEANS[self.lower()]
        if _INTEGER.fullmatch(self):
            return int(self, 0) if int(self, 0) in INTEGERS else None
        if _DECIMAL.fullmatch(self) and not self.lstrip("+-").isdigit() and math.isfinite(float(self)):
            return float(self)
        return None


def as_text(value: object) -> str:
    """What was typed, for a setting that takes text."""
    if value is None or isinstance(value, dict | list):
        raise ValueError("should be text; put it in quotes")
    return str(value).lower() if isinstance(value, bool) else str(value)


def lacks_space(text: object) -> bool:
    """Whether this looks like `key:value`, which YAML takes for one word."""
    return isinstance(text, str) and bool(_KEY_WITHOUT_SPACE.match(text))


def _word(text: str) -> Any:
    if text in _NULLS:
        return None
    word = Unquoted(text)
    if word.value is None:
        return text
    return word.value if as_text(word.value) == text else word


def _problem(text: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


def _refuse_slip(key: yaml.ScalarNode, value: yaml.Node) -> None:
    """Within braces, YAML takes `a:1`, and the `000` of `a: 1,000`, for keys that have no value."""
    if key.style or value.tag != _WORD_TAG or value.value != "":
        return
    if ":" in key.value:
        name = key.value.partition(":")[0]
        raise _problem(f"a space is missing after the colon of '{name}:'", key)
    if key.value[:1].isdigit():
        raise _problem(f"'{key.value}' stands alone, since a comma within braces ends a value; write 1500 or 1.5", key)


class _Loader(yaml.SafeLoader):
    """Keys are always text. A repeated key, which YAML would let pass silently, is refused."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_unquoted = kind is yaml.ScalarNode and implicit[0]
        if is_unquoted and value != "<<":  # YAML's key for merging maps
            return _WORD_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call, unused-ignore]

    def construct_word(self, node: yaml.ScalarNode) -> Any:
        return _word(node.value)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        """JSON escapes an emoji as two halves, which PyYAML leaves apart."""
        return str(self.construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be text", key)
            if key.value in seen:
                raise _problem(f"'{key.value}' is given twice", key)
            if node.flow_style:
                _refuse_slip(key, value)
            seen.add(key.value)
        self.flatten_mapping(node)
        return {self.construct_text(key): self.construct_object(value, deep) for key, value in node.value}


_Loader.add_constructor(_WORD_TAG, _Loader.construct_word)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)


def _refuse_expansion(node: yaml.Node, origin: str) -> None:
    """Aliases let a few lines stand for billions of values, or for a loop."""
    pending = [node]
    values = 0
    while pending:
        item = pending.pop()
        values += 1
        if values > MAX_VALUES:
            raise BadInput(f"{origin} expands to over {MAX_VALUES:,} values. Remove its nested aliases.")
        if isinstance(item, yaml.MappingNode):
            pending.extend(value for _, value in item.value)
        elif isinstance(item, yaml.SequenceNode):
            pending.extend(item.value)


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    if "\\t" in str(error.problem):
        return " Indent with spaces, not tabs."
    if text.lstrip().startswith("```"):
        return " Remove the ``` lines around it."
    if "':'" not in str(error.problem) and "mapping values" not in str(error.problem):
        return ""
    for number, line in enumerate(text.splitlines(), 1):
        if lacks_space(line):
            return f" In line {number}, a space is missing after the colon."
    return ""


def parse_yaml(text: str, origin: str) -> Any:
    try:
        loader = _Loader(text.replace("\u00a0", " "))  # text pasted from a web page
        node = loader.get_single_node()
        if node is None:
            return None
        _refuse_expansion(node, origin)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{origin}{line}: not valid YAML: {error.problem}.{_hint(error, text)}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInput(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from error
    except (LookupError, AttributeError, TypeError) as error:  # PyYAML's answer to `!!bool maybe` and the like
        raise BadInput(f"{origin}: not valid YAML: a value does not suit its !! tag.") from error


def parse_flag_value(text: str, origin: str) -> Any:
    """The VALUE of a flag's KEY=VALUE: YAML if it is a map, a list or quoted, and otherwise one word, `#` and all."""
    if text.lstrip().startswith(("{", "[", '"', "'")) or re.match(r"\s*[\w.-]+: ", text):
        return parse_yaml(text, origin)
    return _word(text.strip())
