"""YAML whose values mean what the same text means on the command line.

By YAML 1.1's own rules `4:00:00` is 14400, `0123` is 83 and `NO` is false. So PyYAML gives only the structure here.
"""

from typing import Any, ClassVar

import yaml

from rlexp.cli.overrides import read_word
from rlexp.cli.schema_keys import is_heading, is_untyped, takes_text

_UNQUOTED = "tag:rlexp,unquoted"
# The command line has no words for these, and they are how YAML's writers spell the values.
_YAMLS_OWN = {"~": "null", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_SWEEP_PARAMS = "hydra.sweeper.params"


class MisreadError(ValueError):
    """Valid YAML that says nothing certain. The message begins with the line."""

    def __init__(self, node: yaml.Node, what: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}, {what}")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar = {}  # type: ignore[misc]

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


def read_values(text: str, package: str) -> Any:
    """`package` is the dotted key that the file's own keys are under, or empty."""
    node = yaml.compose(text, _Loader)
    return {} if node is None or _is_empty(node) else _value(node, package, is_top=True)


def _value(node: yaml.Node, key: str, is_top: bool = False) -> Any:
    if node.tag == _UNQUOTED:
        return _word(node, key)
    if node.tag == _Loader.DEFAULT_MAPPING_TAG:
        return _mapping(node, key, is_top)
    if node.tag == _Loader.DEFAULT_SEQUENCE_TAG:
        return [_value(item, key) for item in node.value]
    return _Loader("").construct_document(node)  # text in quotes, or a value with a tag such as !!float


def _word(node: yaml.Node, key: str) -> Any:
    if _is_empty(node):
        raise MisreadError(node, f"{key} has no value. Give it one, or write null.")
    text: str = node.value
    value = read_word(_YAMLS_OWN.get(text.lower(), text))
    if key.startswith(f"{_SWEEP_PARAMS}."):  # these are overrides
        return text
    if value is not None and (takes_text(key) or key.partition(".")[0] == "defaults"):
        return text
    if text.lower() in ("yes", "no", "on", "off") and (is_untyped(key) or ".additional_parameters." in key):
        truth = str(text.lower() in ("yes", "on")).lower()
        raise MisreadError(node, f"{key} is {text}, which may be text or a truth value. Write {truth}, or '{text}'.")
    return value


def _mapping(node: yaml.Node, key: str, is_top: bool) -> dict[Any, Any]:
    inherited: dict[Any, Any] = {}
    values: dict[Any, Any] = {}
    seen = set()
    for name_node, item in node.value:
        if not isinstance(name_node, yaml.ScalarNode):
            raise MisreadError(name_node, "a key is a list or a mapping. Put text that holds braces in quotes.")
        if name_node.tag == _UNQUOTED and name_node.value == "<<":
            for parent in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(parent, yaml.MappingNode):
                    raise MisreadError(name_node, "<< takes a mapping, or a list of them.")
                inherited = _mapping(parent, key, is_top) | inherited
            continue
        name = read_word(name_node.value) if name_node.tag == _UNQUOTED else name_node.value
        own = "defaults" if is_top and name == "defaults" else f"{key}.{name}".lstrip(".")
        if _is_empty(item) and (is_heading(own) or own in ("vars", "defaults")):
            continue  # a heading with nothing under it changes nothing
        if name in seen:
            raise _duplicate(name_node, own)
        seen.add(name)
        entry = _value(item, own)
        for part in reversed(_parts(key, name)):
            entry = {part: entry}
        _add(values, entry, key, name_node)
    return inherited | values


def _parts(parent: str, name: Any) -> list[Any]:
    """A dotted key nests, as in an override. But the names inside a mapping of the user's are kept whole."""
    if not isinstance(name, str) or not (parent in ("", "hydra", "hydra.sweep", "hydra.sweeper") or is_heading(parent)):
        return [name]
    if f"{parent}.{name}".lstrip(".").startswith(f"{_SWEEP_PARAMS}."):
        return name.split(".", name.partition("params")[0].count(".") + 1)
    return name.split(".")


def _add(values: dict[Any, Any], entry: dict[Any, Any], key: str, node: yaml.Node) -> None:
    for name, value in entry.items():
        own = f"{key}.{name}".lstrip(".")
        if name not in values:
            values[name] = value
        elif isinstance(value, dict) and isinstance(values[name], dict):
            _add(values[name], value, own, node)
        else:
            raise _duplicate(node, own)


def _duplicate(node: yaml.Node, key: str) -> MisreadError:
    return MisreadError(node, f"{key} is a duplicate key. Give it once.")


def _is_empty(node: yaml.Node) -> bool:
    return node.tag == _UNQUOTED and not node.value
