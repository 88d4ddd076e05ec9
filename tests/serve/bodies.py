"""The body in which each chat protocol sends a user's message."""

import uuid

import pytest


def ai_sdk(text, thread="t", id=None, **more):
    message = {"id": id or uuid.uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}
    return "/api/chat", {"id": thread, "messages": [message], **more}


def ag_ui(text, thread="t", id=None, **more):
    message = {"id": id or uuid.uuid4().hex, "role": "user", "content": text}
    return "/agui", {"threadId": thread, "runId": uuid.uuid4().hex, "messages": [message], **more}


def completions(text, **more):
    return "/v1/chat/completions", {"messages": [{"role": "user", "content": text}], "stream": True, **more}


def approving(ticket, thread="t", **part):
    part = {"type": "tool-x", "state": "approval-responded", "approval": {"id": ticket, "approved": True}, **part}
    return "/api/chat", {"id": thread, "messages": [{"id": "a", "role": "assistant", "parts": [part]}]}


def resuming(ticket, payload=True, thread="t"):
    resume = [{"interruptId": ticket, "status": "resolved", "payload": payload}]
    return "/agui", {"threadId": thread, "runId": "r", "messages": [], "resume": resume}


def ticket_in(events):
    return events[-1]["outcome"]["interrupts"][0]["id"]


def text_in(events):
    """All the text that was sent in any protocol, whether or not it was taken back."""
    pieces = (one for one in events if one.get("type") in ("text-delta", "TEXT_MESSAGE_CONTENT") or "choices" in one)
    return "".join(
        one["choices"][0]["delta"].get("content", "") if "choices" in one else one["delta"] for one in pieces
    )


on_threads = pytest.mark.parametrize("protocol", [ai_sdk, ag_ui])
in_each = pytest.mark.parametrize("protocol", [ai_sdk, ag_ui, completions])
