"""The keys of a Hugging Face config.json, which differ from one family of models to the next."""

from typing import Any

_MOST = 1 << 40
_MOST_LAYERS = 10_000


class Unsizable(Exception):
    """Its message is a clause that says why."""


class ModelConfig:
    """It notes which keys were read, so that the rest can be checked for a layout that we do not know."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._read: set[str] = set()

    def get(self, *keys: str) -> Any:
        """Under the first of these keys that is set."""
        self._read.update(keys)
        return next((self._values[key] for key in keys if self._values.get(key) is not None), None)

    def ignore(self, *keys: str) -> None:
        """They change nothing that other keys have not told."""
        self._read.update(keys)

    def number(self, *keys: str, default: int | None = None) -> int:
        """A whole number. It may be 0 only if the default is."""
        value = self.get(*keys)
        text = str(default if value is None else value).removesuffix(".0")
        if not text.isdecimal() or int(text) > _MOST or (int(text) == 0 and default != 0):
            raise Unsizable(f"it has no whole number for '{keys[0]}'")
        return int(text)

    def section(self, key: str) -> "ModelConfig":
        if not isinstance(self.get(key), dict):
            raise Unsizable(f"it has no section '{key}'")
        return ModelConfig(self.get(key))

    def by_layer(self, *keys: str) -> list[Any] | None:
        """A list with an entry for each layer. Any further entries are for layers that only speculation loads."""
        entries = self.get(*keys)
        if not isinstance(entries, list | str):
            return None
        if len(entries) < self.layers:
            raise Unsizable(f"'{keys[0]}' has {len(entries)} entries, for {self.layers} layers")
        return list(entries[: self.layers])

    def unread_keys(self) -> list[str]:
        """Those that are switched on."""
        return [key for key, value in self._values.items() if value and key not in self._read]

    @property
    def family(self) -> str:
        return str(self.get("model_type") or "").removesuffix("_text")

    @property
    def layers(self) -> int:
        listed = self._values.get("layers_block_type")
        layers = self.number("num_hidden_layers", "n_layer", default=len(listed) if listed else None)
        if layers > _MOST_LAYERS:
            raise Unsizable(f"it has over {_MOST_LAYERS:,} layers")
        return layers

    @property
    def heads(self) -> int:
        return self.number("num_attention_heads", "n_head")

    @property
    def hidden_size(self) -> int:
        return self.number("hidden_size", "n_embd", "n_embed")
