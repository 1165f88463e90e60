"""What the events of Anthropic Messages and OpenAI Responses mean. Their usage is restated as Chat Completions'."""

from typing import Any

from loadgen.protocols.reply import Reply

_STOPS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
_OUTPUTS = ("output_text", "refusal", "reasoning_text", "reasoning_summary_text", "reasoning")
_ARGUMENTS = ("function_call_arguments", "custom_tool_call_input")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def _output(reply: Reply, at_s: float, text: str) -> None:
    if text:
        reply.first_chunk_s = at_s if reply.first_chunk_s is None else reply.first_chunk_s
        reply.parts.append(text + "")  # raises unless it is a string
        reply.output_s.append(at_s)


def _tool(reply: Reply, at_s: float, index: int, name: str = "", arguments: str = "") -> None:
    known = reply.tool_calls.get(index, ("", ""))
    reply.tool_calls[index] = (known[0] or name, known[1] + arguments)
    _output(reply, at_s, name + arguments)


def messages_usage(usage: dict[str, Any]) -> dict[str, Any]:
    """Here `input_tokens` leaves out what was read from the cache, and what was written to it."""
    fresh, read = usage.get("input_tokens"), usage.get("cache_read_input_tokens")
    prompt = None if fresh is None else fresh + (read or 0) + (usage.get("cache_creation_input_tokens") or 0)
    counts = {"prompt_tokens": prompt, "completion_tokens": usage.get("output_tokens")}
    return counts | {"prompt_tokens_details": {"cached_tokens": read}} if usage else {}


def responses_usage(usage: dict[str, Any]) -> dict[str, Any]:
    names = {"input": "prompt", "output": "completion"}
    kinds = ("tokens", "tokens_details") if usage else ()
    return {f"{ours}_{kind}": usage.get(f"{theirs}_{kind}") for theirs, ours in names.items() for kind in kinds}


def message_event(reply: Reply, at_s: float, event: dict[str, Any]) -> None:
    kind = event["type"]
    if kind == "content_block_delta":
        delta = event["delta"]
        reply.reasoned |= bool(delta.get("thinking"))
        if delta.get("partial_json"):
            _tool(reply, at_s, event.get("index", 0), arguments=delta["partial_json"])
        _output(reply, at_s, delta.get("text") or delta.get("thinking") or "")
    elif kind == "content_block_start":
        block = event["content_block"]
        if block["type"] == "tool_use":
            _tool(reply, at_s, event.get("index", 0), name=block.get("name") or "")
        _output(reply, at_s, block.get("text") or block.get("thinking") or "")
    elif kind == "message_start":
        usage = event["message"].get("usage") or {}
        if usage.get("input_tokens") or usage.get("cache_read_input_tokens"):  # LiteLLM opens with zeros
            reply.opening_usage = usage | {"output_tokens": None}
    elif kind == "message_delta":
        if reason := (event.get("delta") or {}).get("stop_reason"):
            reply.finish_reason = _STOPS.get(reason, str(reason)[:40])
        reply.opening_usage |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
        reply.usage = messages_usage(reply.opening_usage)


def _ended(reply: Reply, response: dict[str, Any]) -> None:
    reply.usage, reply.last_chunk = responses_usage(response.get("usage") or {}), response
    if response.get("error") or response.get("status") == "failed":
        reply.error = response.get("error") or "the response failed"
    elif response.get("status") == "cancelled":
        reply.finish_reason = "abort"
    elif response.get("status") == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        reply.finish_reason = "length" if reason == "max_output_tokens" else str(reason)[:40]
    else:
        reply.finish_reason = "tool_calls" if reply.tool_calls else "stop"


def response_event(reply: Reply, at_s: float, event: dict[str, Any]) -> None:
    kind = event["type"]
    part = kind.removeprefix("response.").removesuffix(".delta") if kind.endswith(".delta") else None
    if part in _OUTPUTS:
        reply.reasoned |= "reasoning" in kind
        _output(reply, at_s, event["delta"])
    elif part in _ARGUMENTS:
        _tool(reply, at_s, event.get("output_index", 0), arguments=event["delta"])
    elif kind == "response.output_item.added" and event["item"]["type"] in ("function_call", "custom_tool_call"):
        _tool(reply, at_s, event.get("output_index", 0), name=event["item"].get("name") or "")
    elif kind in _ENDINGS:
        _ended(reply, {"status": kind.removeprefix("response.")} | event["response"])


def whole_reply(answer: dict[str, Any]) -> Reply:
    """An answer that was not streamed, in any of the three APIs. It has no times, and its text is not kept."""
    reply = Reply(error=answer.get("error"), last_chunk=answer)
    if answer.get("object") == "response":
        _ended(reply, answer)
    elif answer.get("type") == "message":
        message_event(reply, 0.0, {"type": "message_delta", "delta": answer, "usage": answer.get("usage")})
    elif choices := answer.get("choices"):
        reply.finish_reason, reply.usage = str(choices[0].get("finish_reason"))[:40], answer.get("usage") or {}
    return reply
