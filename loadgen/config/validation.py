"""Validation of users' settings, with one plain message for a mistake."""

from collections.abc import Container, Iterable
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from loadgen.config import units
from loadgen.config.yaml_input import SPACE_HINT, Unquoted, as_text, lacks_space, parse_flag_value
from loadgen.errors import BadInput, suggest


def _share(value: object) -> object:
    if isinstance(value, str) and value.endswith("%"):
        return float(value.removesuffix("%")) / 100
    return value


# For JSON Schema: a number, or text that starts like one, such as 68k or 5m.
AMOUNT = {"type": ["number", "string"], "minimum": 0, "pattern": "^[0-9.]"}
Seconds = Annotated[float, BeforeValidator(units.seconds), WithJsonSchema(AMOUNT)]
Count = Annotated[int, BeforeValidator(lambda value: round(units.count(value), 6)), WithJsonSchema(AMOUNT)]
Share = Annotated[float, BeforeValidator(_share), Field(ge=0, le=1), WithJsonSchema(AMOUNT | {"maximum": 1})]


def _types_within(annotation: Any) -> set[Any]:
    """For `list[int] | None`, int and None's type."""
    if parts := get_args(annotation):
        return {kind for part in parts for kind in _types_within(part)}
    return {annotation} if isinstance(annotation, type) else set()


class Strict(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _as_its_field_takes_it(cls, value: Any, info: ValidationInfo) -> Any:
        """YAML leaves open whether `7` or `1.10` is text or a number. The field's type decides."""
        if not isinstance(value, str | int | float):
            return value
        types = _types_within(cls.model_fields[str(info.field_name)].annotation)
        if str in types:
            return as_text(value)
        if int in types:
            units.refuse_ambiguous_count(value)
        if isinstance(value, Unquoted) and types & {int, float} and not isinstance(value.value, bool):
            return value.value
        return value


Model = TypeVar("Model", bound=BaseModel)


def _plain_message(mistake: ErrorDetails) -> str:
    if mistake["input"] is None and mistake["type"].endswith("_type"):
        return "has no value. Give one, or remove the key to use the default"
    if mistake["type"] in ("model_type", "dict_type"):
        hint = f". {SPACE_HINT}" if lacks_space(mistake["input"]) else ""
        return f"should be a map of keys and values{hint}"
    return mistake["msg"].removeprefix("Value error, ").replace("Input should", "should")


def validate(model: type[Model], data: Any, origin: str) -> Model:
    """Only the first mistake is told. `origin` names the file or the flag that gave the data, and may be empty."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        mistake = error.errors()[0]
        key = ".".join(str(part) for part in mistake["loc"])
        text = ": ".join(part for part in (origin, key, _plain_message(mistake)) if part)
        raise BadInput(text if text.endswith((".", "?")) else text + ".") from None


def assignments(pairs: Iterable[str], flag: str, text_keys: Container[str] = ()) -> dict[str, Any]:
    """Read the KEY=VALUE arguments of a flag. Values are YAML, but one of `text_keys` needs no quotes to be text."""
    result: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not equals or not key:
            raise BadInput(f"{flag} takes KEY=VALUE, not '{pair}'.")
        is_text = key.partition(".")[0] in text_keys and not value.startswith(("{", "[", '"', "'"))
        result[key] = value if is_text else parse_flag_value(value, f"{flag} {key}")
    return result
