"""The JSON Schema of a profile as people write it. Any key may be left out, since `extends` can supply it."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from loadgen.workload.profile import Agents, Calls


class _NothingRequired(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default"}

    def field_is_required(self, *_: Any, **__: Any) -> bool:
        return False


_WEIGHT = {"type": "number", "exclusiveMinimum": 0}
_MIX_ENTRY = {
    "type": "object",
    "properties": {
        "weight": _WEIGHT,
        "set": {"type": "object"},
        "profile": {"anyOf": [{"type": "string"}, {"$ref": "#"}]},
    },
    "additionalProperties": False,
}
# Keys that are resolved before the models see a profile.
_RESOLVED_KEYS = {
    "extends": {"type": "string", "description": "A built-in name, or another profile's file."},
    "mix": {"type": "object", "minProperties": 1, "additionalProperties": {"anyOf": [_WEIGHT, _MIX_ENTRY]}},
}


def profile_schema() -> dict[str, Any]:
    _, schema = models_json_schema([(Agents, "validation"), (Calls, "validation")], schema_generator=_NothingRequired)
    sections = schema["$defs"]
    calls = sections.pop("Calls")
    agents = sections.pop("Agents")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A loadgen workload profile",
        "type": "object",
        "properties": calls["properties"] | agents["properties"] | _RESOLVED_KEYS,
        "additionalProperties": False,
        "$defs": sections,
    }
