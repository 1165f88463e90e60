"""What the probes show of the fleet's configuration."""

import pytest
from support.probing import plain_answer, scripted_prober

from loadgen.preflight.probe import probe_server
from loadgen.preflight.traits import probe_traits


@pytest.mark.parametrize(("cached_tokens", "cold_prompt_cached"), [(19, True), (16, False), (None, False)])
def test_a_new_prompt_that_is_reported_as_wholly_cached(cached_tokens, cold_prompt_cached):
    usage = {"prompt_tokens": 20, "prompt_tokens_details": {"cached_tokens": cached_tokens}}
    prober = scripted_prober(lambda body: plain_answer(body, **usage))
    traits = probe_traits(prober, probe_server(prober).dialect, with_tools=False, gpu_utilisation={})
    assert traits.cold_prompt_cached == cold_prompt_cached
