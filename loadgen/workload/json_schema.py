"""The JSON Schema of a profile as people write it. Any key may be left out, since `extends` can supply it."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from loadgen.workload.profile import Agents, Calls


class _Lenient(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default"}

    def field_is_required(self, *_: Any, **__: Any) -> bool:
        return False


def profile_schema() -> dict[str, Any]:
    sections = models_json_schema([(Agents, "validation"), (Calls, "validation")], schema_generator=_Lenient)[1][
        "$defs"
    ]
    member = {"weight": {"type": "number", "exclusiveMinimum": 0}, "set": {"type": "object"}}
    member["profile"] = {"anyOf": [{"type": "string"}, {"$ref": "#"}]}
    weighted = [member["weight"], {"type": "object", "properties": member, "additionalProperties": False}]
    own = {
        "extends": {"type": "string", "description": "A built-in name, or another profile's file."},
        "mix": {"type": "object", "minProperties": 1, "additionalProperties": {"anyOf": weighted}},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A loadgen workload profile",
        "type": "object",
        "properties": sections.pop("Calls")["properties"] | sections.pop("Agents")["properties"] | own,
        "additionalProperties": False,
        "$defs": sections,
    }
