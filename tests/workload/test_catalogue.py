"""Synthetic tool definitions."""

import json

import jsonschema
import pytest

from loadgen.workload import catalogue
from loadgen.workload.session import Catalogue


@pytest.mark.parametrize(
    ("size", "tool_tokens"), [(1, 60), (1, 2000), (2, 61), (3, 137), (7, 75), (58, 950), (241, 300), (400, 60)]
)
def test_catalogues_have_the_size_asked_for_and_valid_schemas(size, tool_tokens):
    tools = catalogue.build(Catalogue(1, size, size * tool_tokens), size * tool_tokens)
    functions = [json.loads(tool)["function"] for tool in tools]
    assert len({function["name"] for function in functions}) == size
    assert sum(map(catalogue.estimate_tokens, tools)) == pytest.approx(size * tool_tokens, rel=0.05)
    jsonschema.validate(json.loads(catalogue.scripted_call(tools[-1])["arguments"]), functions[-1]["parameters"])
