"""Reading /v1/models."""

import json

import pytest

from loadgen.preflight.models import read_models, window_of


@pytest.mark.parametrize("entry", [{"max_model_len": 4096}, {"max_input_tokens": 4096.0}, {"meta": {"n_ctx": 4096}}])
def test_each_servers_field_for_the_window(entry):
    assert window_of("m", read_models(json.dumps({"data": [{"id": "m"} | entry]}).encode())) == 4096


@pytest.mark.parametrize("page", [b"<html>", b"[]", b"{}", b'{"data": ["m"]}', b'{"data": [{}]}'])
def test_a_page_that_is_no_list_has_no_models(page):
    assert read_models(page) == {}
