"""The values of --extra-body reach the server as the JSON that was meant."""

from support.command import TINY, run
from support.flags import arguments_of, each_with, settings_of

FIELDS = {
    "logit_bias={50256: -100}": {"logit_bias": {"50256": -100}},
    "day=2026-03-01": {"day": "2026-03-01"},
    "user=1.10": {"user": "1.10"},
    "team=007": {"team": "007"},
    "note=run #2": {"note": "run #2"},
    "penalty=1.10": {"penalty": 1.1},
    "min_p=1e-5": {"min_p": 1e-5},
    "choices=[yes, no]": {"choices": ["yes", "no"]},
    "kwargs.thinking=no": {"kwargs": {"thinking": False}},
    f"id={10**30}": {"id": str(10**30)},
}


def test_case_62_request_fields_are_sent_as_json(serve):
    server = serve()
    result = run(*TINY, "--target", server.url, "--sessions", 1, *each_with("--extra-body", FIELDS))
    result.assert_run_status(0)
    wanted = {name: value for field in FIELDS.values() for name, value in field.items()}
    body, *_ = server.load[0]
    assert {name: body[name] for name in wanted} == wanted
    assert settings_of(*arguments_of(result.description["command"])).extra_body == wanted
