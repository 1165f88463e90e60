"""Credentials that are not where a key usually goes."""

from support.command import TINY, loadgen, run


def test_a_key_in_the_body_is_hidden_where_the_server_echoes_it(serve):
    server = serve(lambda exchange: exchange.refuse(400, f"bad {exchange.body['routes'][0]['api_key']}"))
    result = run(*TINY, "--target", server.url, "--sessions", 1, "--extra-body", "routes=[{api_key: planted-123}]")
    assert "bad [hidden]" in result.stdout
    assert [file.name for file in result.folder.iterdir() if b"planted" in file.read_bytes()] == []


def test_a_password_in_a_url_that_does_not_parse_is_hidden():
    result = loadgen("run", "--target", "http://bob:s3cr/et@127.0.0.1:1")
    assert result.status == 2
    assert "s3cr" not in result.stderr
