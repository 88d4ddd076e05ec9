"""Open WebUI has the chat's model do its chores too: a title, tags, follow-up questions and the like.

Each of its prompts quotes the conversation, so an agent that was given one could act on that conversation again.
"""

import json
import re
from typing import Any

_TITLE_LENGTH = 50
_HISTORY = re.compile(r"^<chat_history>\s*(?:USER:)?(.*)", re.MULTILINE)
# A prompt asks for a JSON object with one of these keys. With nothing in it, Open WebUI goes on without.
_EMPTY: dict[str, Any] = {"tags": [], "follow_ups": [], "queries": [], "text": "", "prompt": ""}


def chore_reply(prompt: str) -> str | None:
    """The reply, if `prompt` is one of Open WebUI's own. A title is the start of the user's message."""
    if not prompt.lstrip().startswith("### Task:") or (history := _HISTORY.search(prompt)) is None:
        return None
    task = prompt[: history.start()]
    if '"title"' in task:
        return json.dumps({"title": " ".join(history[1].split())[:_TITLE_LENGTH].strip() or "Chat"}, ensure_ascii=False)
    return json.dumps({key: empty for key, empty in _EMPTY.items() if f'"{key}"' in task})
