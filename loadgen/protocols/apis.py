"""The APIs that we speak. Each module has the same functions, and writes the same history in its own form."""

from types import ModuleType

from loadgen.protocols import chat, messages, responses

APIS: dict[str, ModuleType] = {"chat": chat, "messages": messages, "responses": responses}


def api_of(path: str) -> str | None:
    """The API that a request's path belongs to, if it is an inference route."""
    path = path.rstrip("/")
    named = next((name for name, api in APIS.items() if path.endswith(api.PATH)), None)
    return None if "/threads/" in path else named  # the Assistants API has a /messages too


def base_path(path: str) -> str:
    """What precedes the API's own part, given a server's root, its /v1, or a whole route."""
    path = path.rstrip("/")
    return path.removesuffix(APIS[name].PATH) if (name := api_of(path)) else path.removesuffix("/v1") + "/v1"
