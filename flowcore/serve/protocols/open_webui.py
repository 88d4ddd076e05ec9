"""Open WebUI has the chat's model do its chores too: a title, tags, follow-up questions and the like.

Each of its prompts quotes the conversation, so an agent that was given one could act on that conversation again.
"""

import json
import re
from typing import Any

_TITLE_LENGTH = 50
_TASK = re.compile(r"\s*(?:### Task:\s*|(?=Create a concise, 3-5 word title))(.*)")  # The second is an older form.
_HISTORY = re.compile(r"^<chat_history>\s*(?:USER:)?(.*)", re.MULTILINE)
# Each chore is known by a word in its first sentence. Given an empty result, Open WebUI goes on without.
_EMPTY: dict[str, dict[str, Any]] = {
    "tags": {"tags": []},
    "follow-up": {"follow_ups": []},
    "queries": {"queries": []},
    "autocompletion": {"text": ""},
}


def chore_reply(prompt: str) -> str | None:
    """The reply, if `prompt` is one of Open WebUI's own. A title is the start of the user's message."""
    if (found := _TASK.match(prompt)) is None:
        return None
    task, history = found[1], _HISTORY.search(prompt)
    if history is None and "chat history" not in task:
        return None
    if "title" in task:
        title = " ".join(history[1].split())[:_TITLE_LENGTH].strip() if history else ""
        return json.dumps({"title": title or "Chat"}, ensure_ascii=False)
    return json.dumps(next((empty for word, empty in _EMPTY.items() if word in task), {}))
