"""Messages and Responses requests as the Chat Completions request that means the same, as a gateway makes them."""

from typing import Any

import orjson

Body = dict[str, Any]


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _call(call_id: str, name: str, arguments: str) -> Body:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def _from_messages(body: Body) -> Body:
    if not body.get("max_tokens"):
        raise ValueError("max_tokens is required")
    messages = [{"role": "system", "content": _text(body["system"])}] if body.get("system") else []
    for message in body["messages"]:
        if message["role"] not in ("user", "assistant"):
            raise ValueError("a message's role must be user or assistant")
        blocks = [] if isinstance(message["content"], str) else message["content"]
        results = [block for block in blocks if block["type"] == "tool_result"]
        messages += [{"role": "tool", "tool_call_id": r["tool_use_id"], "content": r.get("content")} for r in results]
        calls = [
            _call(b["id"], b["name"], orjson.dumps(b["input"]).decode()) for b in blocks if b["type"] == "tool_use"
        ]
        if (text := _text(message["content"])) or not results:
            messages.append({"role": message["role"], "content": text, "tool_calls": calls})  # type: ignore[dict-item]
    tools = [
        {"function": {"name": t["name"], "description": t.get("description", ""), "parameters": t["input_schema"]}}
        for t in body.get("tools") or ()
    ]
    return body | {"messages": messages, "tools": tools, "tool_choice": (body.get("tool_choice") or {}).get("type")}


def _from_responses(body: Body) -> Body:
    if body.get("previous_response_id"):
        raise ValueError("the simulated fleet stores no response; send the whole input")
    messages: list[Body] = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        if (kind := item.get("type", "message")) == "message":
            messages.append({"role": item["role"], "content": _text(item["content"]), "tool_calls": []})
        elif kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "tool_calls": []})
            messages[-1]["tool_calls"].append(_call(item["call_id"], item["name"], item["arguments"]))
    tools = [{"function": {k: v for k, v in tool.items() if k != "type"}} for tool in body.get("tools") or ()]
    return body | {"messages": messages, "tools": tools, "max_tokens": body.get("max_output_tokens")}


def as_chat(api: str, body: Body) -> Body:
    return body if api == "chat" else _from_messages(body) if api == "messages" else _from_responses(body)
