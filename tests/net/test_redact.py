import pytest

from loadgen.net.redact import public_source, scrub, without_credentials


def test_a_short_secret_is_hidden_only_where_it_stands_alone():
    assert scrub("key a-long-secretX, tier 1 of 10", ["a-long-secret", "1"]) == "key [hidden]X, tier [hidden] of 10"


def test_a_quotation_of_the_prompt_gives_way_to_one_marker():
    message = "bad input near 'one two three four five six seven' in message 2"
    assert scrub(message, [], b"one two three four five six seven") == "bad input near [prompt] in message 2"


@pytest.mark.parametrize(
    ("source", "public"),
    [
        ("http://ann:secret@gpus.test/metrics?key=secret#pod=a", "http://gpus.test/metrics#pod=a"),
        ("http://ann:sec#r=t@gpus.test/metrics", "http://gpus.test/metrics"),
    ],
)
def test_a_source_keeps_its_labels_and_no_secret(source, public):
    assert public_source(source) == public


def test_everything_under_a_secret_name_is_hidden():
    secrets = []
    public = without_credentials({"top_k": 5, "auth": {"tries": [1, "b"]}}, secrets)
    assert public == {"top_k": 5, "auth": {"tries": ["[hidden]", "[hidden]"]}}
    assert secrets == ["1", "b"]
