"""`config.yaml` as inert data, with typed look-ups that name the key at fault."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import yaml

from tribe_weights.errors import WeightsError, first_line


class _InertLoader(yaml.SafeLoader):
    """Reads Python-tagged nodes as plain lists or None, so nothing is imported or called."""


def _inert(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> list[Any] | None:
    if tag in ("tuple", "list") and isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return None


_InertLoader.add_multi_constructor("tag:yaml.org,2002:python/", _inert)


def is_count(value: object) -> bool:
    """Whether this is a whole number above zero."""
    return type(value) is int and value > 0


class Settings:
    """One mapping of a config, which knows its dotted path."""

    def __init__(self, values: dict[Any, Any], prefix: str = "") -> None:
        self.values = values
        self.prefix = prefix

    @classmethod
    def parse(cls, text: str) -> Settings:
        try:
            values = yaml.load(text, _InertLoader)
        except yaml.MarkedYAMLError as error:
            line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise WeightsError(f"the config is not valid YAML{line}: {error.problem}") from error
        except Exception as error:  # PyYAML lets ValueError, KeyError and others out of tagged scalars
            raise WeightsError(f"the config is not valid YAML: {first_line(error)}") from error
        if not isinstance(values, dict):
            raise WeightsError("the config is empty or is not a YAML mapping")
        return cls(values)

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def section(self, key: str) -> Settings:
        if not isinstance(self.get(key), dict):
            raise self.invalid(key, "a mapping")
        return Settings(self.values[key], f"{self.prefix}{key}.")

    def optional_section(self, key: str) -> Settings | None:
        return None if self.get(key) is None else self.section(key)

    def count(self, key: str) -> int:
        if not is_count(self.get(key)):
            raise self.invalid(key, "a whole number above zero")
        return int(self.values[key])

    def number(self, key: str, *, positive: bool = True) -> float:
        value = self.get(key)
        if type(value) not in (int, float) or not (0 if positive else -math.inf) < value < 1e9:
            raise self.invalid(key, "a number above zero" if positive else "a number")
        return float(value)

    def choice(self, key: str, *supported: Any) -> Any:
        """The key's value if it is a supported one. An absent key has the first of them."""
        value = self.get(key, supported[0])
        if value not in supported:
            raise self.unsupported(key, " or ".join(_shown(option) for option in supported))
        return value

    def invalid(self, key: str, expected: str) -> WeightsError:
        if key not in self.values:
            return WeightsError(f"the config lacks {self.prefix}{key}")
        return WeightsError(
            f"the config's {self.prefix}{key} must be {expected}, not {_shown(self.get(key))}"
        )

    def unsupported(self, key: str, supported: str) -> WeightsError:
        setting = f"{self.prefix}{key}: {_shown(self.get(key))}"
        return WeightsError(f"the config's {setting} is not supported (only {supported})")


def _shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return reprlib.repr(value)
