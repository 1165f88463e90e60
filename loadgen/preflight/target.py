"""Finding the target: its address, its credentials, its models and their window. No inference is sent here."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urljoin

import orjson

from loadgen import __version__
from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.net.endpoint import NETWORK_ERRORS, Endpoint, explain, get
from loadgen.net.proxy import ignored_variables
from loadgen.net.redact import public_url, scrub
from loadgen.protocols import outcome
from loadgen.protocols.apis import APIS, base_path

TIMEOUT_S = 15.0
TAG_HEADER = "x-litellm-tags"
KEY_FIX = "Set OPENAI_API_KEY, or give --api-key."


@dataclass(frozen=True)
class Target:
    chat: Endpoint
    models: list[str]  # the ones to call
    listed: list[str] | None  # the ones that it says it has
    window: int | None
    version: str | None
    given_path: str | None = None  # where `chat` has followed a redirect

    @property
    def unlisted(self) -> list[str]:
        """The models to call that are not listed, and are not named as an adapter of one that is."""
        listed = self.listed
        return [name for name in self.models if listed and name not in listed and _base_of(name) not in listed]

    @property
    def root(self) -> Endpoint:
        return self.chat.at(base_path(self.given_path or self.chat.path).removesuffix("/v1"))


def _base_of(name: str) -> str:
    """SGLang and Ray Serve name a LoRA adapter `base:adapter`."""
    return name.rpartition(":")[0]


def own_headers(settings: Settings) -> dict[str, str]:
    headers = {
        "user-agent": f"loadgen/{__version__}",
        "content-type": "application/json",
        "accept": "text/event-stream",
        "accept-encoding": "identity",
        TAG_HEADER: settings.tag,
    } | ({"anthropic-version": "2023-06-01"} if settings.api == "messages" else {})
    return headers if settings.gateway_features else headers | {"x-litellm-num-retries": "0"}


def chat_endpoint(settings: Settings, url: str) -> Endpoint:
    """Takes the server's root, its /v1, or the whole path."""
    endpoint = Endpoint.parse(url, "--target", settings.ca_file).through(settings.proxy)
    if settings.ca_file:
        try:
            endpoint.tls_context()
        except OSError as error:
            raise BadInput(f"--ca-file {settings.ca_file}: {explain(error)}. Give a PEM certificate.") from None
    path = base_path(endpoint.path) + APIS[settings.api].path
    key = {"authorization": f"Bearer {settings.api_key}"} if settings.api_key else {}
    secrets = [*endpoint.secrets, *settings.secrets()]
    return replace(endpoint, path=path, headers=key | endpoint.headers | settings.header, secrets=secrets)


def unreachable(endpoint: Endpoint, error: BaseException) -> BadInput:
    fix = "Check --target, and that the server is up."
    route = endpoint.origin
    if endpoint.proxy:
        fix = "Check --proxy and --target, and that both are up."
        route += f" through the proxy {public_url(endpoint.proxy)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        fix = "For a private CA, give its certificate with --ca-file."
    elif isinstance(error, ssl.SSLError):
        fix = "If the server does not speak TLS, use http://."
    if not endpoint.proxy and (ignored := ignored_variables()):
        fix += f" {ignored}"
    return BadInput(f"Cannot reach {route}: {scrub(explain(error), endpoint.secrets).rstrip('.')}. {fix}")


def moved_elsewhere(given: Endpoint, moved: Endpoint) -> BadInput:
    return BadInput(
        f"{given.origin} redirects to another origin, {moved.origin}, which is not sent your key or any load. "
        "If that is the server you mean, give it as --target."
    )


def _listing(chat: Endpoint, model_given: bool) -> dict[str, dict[str, Any]] | None:
    try:
        status, headers, body = get(chat.at(base_path(chat.path) + "/models"), TIMEOUT_S)
    except NETWORK_ERRORS as error:
        raise unreachable(chat, error) from None
    if 300 <= status < 400 and "location" in headers:
        moved = Endpoint.parse(urljoin(chat.url, headers["location"]), "The target's redirect")
        if moved.origin != chat.origin and not model_given:
            raise moved_elsewhere(chat, moved)
    if chat.proxy and status in (502, 503, 504):
        raise BadInput(f"The proxy answered HTTP {status} for {chat.origin}. Check that it can reach that address.")
    if status == 401:
        message = scrub(outcome.refused(status, body)[1], chat.secrets)
        raise BadInput(f"{chat.origin} refused the API key ({message}). {KEY_FIX}")
    with suppress(ValueError, TypeError, KeyError):
        return {str(model["id"]): model for model in orjson.loads(body)["data"]} or None
    return None


def _window(model: dict[str, Any]) -> int | None:
    """As vLLM, LiteLLM or llama.cpp gives it."""
    meta = model["meta"] if isinstance(model.get("meta"), dict) else {}
    sizes = (model.get("max_model_len"), model.get("max_input_tokens"), meta.get("n_ctx"))
    return next((int(size) for size in sizes if isinstance(size, int | float) and size > 0), None)


def _window_of(name: str, listing: dict[str, dict[str, Any]]) -> int | None:
    """An adapter has the window of the model that it adapts."""
    model = listing.get(name, {})
    parent = str(model.get("parent") or _base_of(name))
    return _window(model) or _window(listing.get(parent, {}))


def server_version(root: Endpoint) -> str | None:
    with suppress(*NETWORK_ERRORS, ValueError, TypeError, KeyError):
        return scrub(str(orjson.loads(get(root.at(root.path + "/version"), 3.0)[2])["version"]), root.secrets)
    return None


def discover(settings: Settings, url: str) -> Target:
    chat = chat_endpoint(settings, url)
    listing = _listing(chat, bool(settings.model))
    models = settings.model or list(listing or ())
    if not settings.model and len(models) > 1:
        raise BadInput(f"{chat.origin} serves several models: {scrub(', '.join(models), ())}. Choose one with --model.")
    if not models:
        raise BadInput(
            f"{chat.origin}{base_path(chat.path)}/models lists no model. Check the path in --target and the API key "
            "(OPENAI_API_KEY or --api-key), or name the model with --model."
        )
    windows = [size for name in models if (size := _window_of(name, listing or {}))]
    window = settings.context_window or min(windows, default=None)
    target = Target(chat, models, list(listing) if listing else None, window, None)
    return replace(target, version=server_version(target.root))
