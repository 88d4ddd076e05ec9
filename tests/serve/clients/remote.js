// Lets a Python test drive the real clients. Each line in is the body of an async function, and each line out has
// what that gave, or what it threw. `it` keeps things from one line to the next.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import * as ai from "ai";

// This is what `useChat` makes, without React.
class Chat extends ai.AbstractChat {
  constructor({ url, headers, messages = [], ...options }) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => void (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => void (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (index, message) => void (state.messages = state.messages.with(index, structuredClone(message))),
      snapshot: (thing) => structuredClone(thing),
    };
    const counts = { sent: 0, finished: 0 };
    const counted = (...request) => (counts.sent++, fetch(...request));
    const notices = [];
    super({
      state,
      transport: new ai.DefaultChatTransport({ api: `${url}/api/chat`, headers, fetch: counted }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
      onFinish: () => void counts.finished++,
      onData: (part) => void notices.push(part),
      ...options,
    });
    Object.assign(this, { counts, notices });
  }

  get text() {
    return this.lastMessage?.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  }

  // Do something after which the client sends a request by itself, and wait for the end of its response.
  async after(action) {
    const before = this.counts.finished;
    await action();
    await until(() => this.counts.finished > before);
  }

  async answer(approved, reason) {
    const asked = this.lastMessage.parts.filter((part) => part.state === "approval-requested");
    await this.after(async () => {
      for (const part of asked) await this.addToolApprovalResponse({ id: part.approval.id, approved, reason });
    });
  }
}

class Agent extends HttpAgent {
  events = [];

  constructor({ url, ...options }) {
    super({ url: `${url}/agui`, ...options });
    this.subscribe({ onEvent: ({ event }) => void this.events.push(event) });
  }

  say(content, id = crypto.randomUUID()) {
    this.addMessage({ id, role: "user", content });
    return this.runAgent();
  }

  answers(payload) {
    return this.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload }));
  }
}

async function until(condition) {
  for (const deadline = Date.now() + 60_000; !condition(); await new Promise((go) => setTimeout(go, 5))) {
    if (Date.now() > deadline) throw new Error(`This never held: ${condition}`);
  }
}

// The clients only warn of some breaches of their protocols.
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // What they log so, they also throw.

const scope = { it: {}, ai, Chat, Agent, until };
const AsyncFunction = until.constructor;
for await (const line of createInterface({ input: process.stdin })) {
  const { code, names } = JSON.parse(line);
  const given = { ...scope, ...names };
  const outcome = await new AsyncFunction(...Object.keys(given), code)(...Object.values(given)).then(
    (value) => ({ value }),
    (error) => ({ error: error.stack }),
  );
  console.log(JSON.stringify({ ...outcome, warnings: warnings.splice(0) }));
}
process.exit();
