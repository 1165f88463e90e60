"""Settings as they may be stored and shown, by their declarations: as JSON, and as the flags that repeat them."""

from typing import Any

from pydantic import BaseModel

from loadgen.config import redaction
from loadgen.config.declaration import Declaration, FlagForm, Repeat, declarations, flag_name


def public_settings(settings: BaseModel) -> dict[str, Any]:
    """Without their secrets, and as a config file would give them."""
    public = settings.model_dump(mode="json")
    for name, declaration in declarations(type(settings)).items():
        value = getattr(settings, name)
        if not value:
            continue
        if declaration.redact:
            public[name] = declaration.redact.public(public[name])
        elif isinstance(value, BaseModel):
            public[name] = public_settings(value)
        elif isinstance(value, list) and isinstance(value[0], BaseModel):
            public[name] = [public_settings(item) for item in value]
    return public


def secrets_in(settings: BaseModel) -> list[str]:
    secrets = []
    for name, declaration in declarations(type(settings)).items():
        value = getattr(settings, name)
        if value and declaration.redact:
            secrets += declaration.redact.secrets(value)
    return secrets


def _typed_values(value: Any) -> list[str]:
    """For a setting that declares no `write` of its own."""
    if isinstance(value, list):
        return [str(item) for item in value]
    if isinstance(value, float):
        return [repr(value).removesuffix(".0")]
    return [str(value)]


def _flag_words(name: str, declaration: Declaration, value: Any) -> list[str]:
    flag = flag_name(declaration.key or name)
    if declaration.form is FlagForm.SWITCH:
        return [flag]
    write = declaration.write or _typed_values
    words = []
    for text in write(value):
        words += [flag, text]
    return words


def repeat_flags(settings: BaseModel, by_default: Repeat = Repeat.IF_CHANGED) -> list[str]:
    """The flags that give these settings again, in the order of their fields. A key is left to the environment."""
    model = type(settings)
    public = public_settings(settings)
    words = []
    for name, declaration in declarations(model).items():
        repeat = declaration.repeat or by_default
        if repeat is Repeat.NEVER or not declaration.help or declaration.redact is redaction.WHOLE:
            continue
        is_changed = getattr(settings, name) != model.model_fields[name].get_default(call_default_factory=True)
        if is_changed or repeat is Repeat.ALWAYS:
            words += _flag_words(name, declaration, public[name])
    return words
