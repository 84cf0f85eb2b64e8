// The chat page. Turns run in the background, so they outlive the page, and are rejoined when it opens again.

import { api, events, sessionPath } from "./api.js";
import { countApprovals } from "./approvals.js";
import { Composer, encoded, fileChip } from "./composer.js";
import {
  announce,
  button,
  el,
  emptyState,
  errorState,
  fill,
  icon,
  load,
  pageHeader,
  poll,
  waitingState,
} from "./dom.js";
import { pendingItem } from "./pending.js";
import { Reply } from "./reply.js";

const RECONNECT_MS = 2000;
const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const newName = () => `chat-${randomId()}`;
const isOutage = ({ code, status }) =>
  ["unreachable", "store_unavailable", "issuer_down", "rate_limited"].includes(code) || (code === "proxy" && status >= 500);
/** A stream also ends so when its server stops or loses its database, and a server then takes the turn up again. */
const mayGoOn = ({ error }) => ["interrupted", "store_unavailable"].includes(error?.code);

export const chatPage = (page) => new Chat(page);

class Chat {
  transcript = el("div.transcript");
  problem = el("div");
  composer = new Composer(
    (text, files) => this.send(text, files),
    () => this.stop(),
  );
  /** The latest turn's Reply, and its outcome while it waits for a person. */
  reply = null;
  waiting = null;
  /** A message that may have reached the server. Sending it again must not start a second turn. */
  unconfirmed = null;

  constructor({ view, name, me, signal }) {
    // The session is named here, since a flavour may store no others.
    Object.assign(this, { name: name || newName(), me, signal });
    this.body = el("div.page-body");
    const header = pageHeader("Chat", el("a.button", { href: "#/chat" }, icon("plus"), "New chat"));
    fill(view, header, this.body, el("div.dock", this.problem, this.composer.node));
    this.keepAtBottom();
    document.querySelector("[data-page=chat]").href = "#/chat";
    if (name) this.open();
    else
      fill(
        this.body,
        emptyState("chat", `Ask ${me.agent}`, "Type a message below. You can attach text files, PDFs and images."),
      );
    poll(3, signal, () => this.checkWaiting());
  }

  /** Follows new text, unless the user has scrolled up to read. */
  keepAtBottom() {
    let bottom = 0;
    const observer = new ResizeObserver(() => {
      const wasAtBottom = this.body.scrollTop >= bottom - 60;
      bottom = this.body.scrollHeight - this.body.clientHeight;
      if (wasAtBottom) this.body.scrollTop = bottom;
    });
    observer.observe(this.transcript);
    observer.observe(this.body);
  }

  open() {
    this.composer.busy = true;
    load(this.body, async () => {
      const { messages } = await api(sessionPath(this.name), { signal: this.signal })
        .catch((error) => (error.code === "no_such_session" ? {} : Promise.reject(error)))
        .finally(() => (this.composer.busy = false));
      if (!messages) {
        this.name = newName();
        fill(this.transcript);
        return emptyState("chat", "This chat is gone", "It has expired or was deleted. A message starts a new one.");
      }
      const earlier = messages.slice(0, messages.findLastIndex((each) => each.role === "user") + 1);
      const shown = ({ role, content }) =>
        role === "user" ? storedMessage(content) : new Reply().show({ answer: content }).node;
      this.reply = new Reply();
      this.remember();
      this.follow();
      return fill(this.transcript, earlier.map(shown), this.reply.node);
    });
  }

  /** Puts the session in the address and in the navigation, so that reloading or coming back finds it. */
  remember() {
    const href = `#/chat/${encodeURIComponent(this.name)}`;
    document.querySelector("[data-page=chat]").href = href;
    history.replaceState(null, "", href);
  }

  async send(text, files) {
    const [asked, ...others] = this.waiting?.pending ?? [];
    const isAnswer = asked?.about === "question" && !asked.schema && !others.length && !files.length;
    this.composer.set("", []);
    fill(this.problem);
    try {
      await (isAnswer ? this.decide(this.waiting, { decision: "answer", text }) : this.ask(text, files));
    } catch (error) {
      this.composer.set([text, this.composer.input.value].filter(Boolean).join("\n"), files);
      fill(this.problem, errorState(error));
    }
  }

  async ask(query, files) {
    const sending = el(
      "div.transcript",
      userMessage(
        query,
        files.map((file) => fileChip(file)),
      ),
      waitingState("Sending…"),
    );
    if (!this.transcript.isConnected) fill(this.body, this.transcript);
    this.transcript.append(sending);
    this.body.scrollTop = this.body.scrollHeight;
    if (this.unconfirmed?.query !== query) this.unconfirmed = { query, key: randomId() };
    try {
      const body = { query, session: this.name, attachments: await Promise.all(files.map(encoded)) };
      const stream = await this.begin("ask", body, { "Idempotency-Key": this.unconfirmed.key });
      if (this.reply) fill(this.reply.state, this.waiting && el("p.note", "Your next message withdrew this request."));
      [this.unconfirmed, this.reply] = [null, new Reply()];
      this.transcript.append(sending.firstChild, this.reply.node);
      this.remember();
      this.follow(stream);
    } catch (error) {
      if (!isOutage(error)) this.unconfirmed = null;
      throw error;
    } finally {
      sending.remove();
    }
  }

  async decide({ approval_id }, answer) {
    const stream = await this.begin(sessionPath(this.name, "/approval"), { approval_id, ...answer });
    const asked = this.waiting.pending.find((each) => [undefined, each.id].includes(answer.only));
    if (answer.text) this.reply.answered(asked.text, answer.text);
    this.follow(stream);
    this.composer.input.focus();
  }

  /** Starts or continues a turn, and resolves to its events once the server has accepted it. */
  async begin(path, body, headers) {
    this.composer.busy = true;
    return events(path, { body: { ...body, stream: true, background: true }, headers, signal: this.signal }).catch(
      (error) => {
        this.composer.busy = false;
        throw error;
      },
    );
  }

  /** Shows the turn until it ends. Without a `stream`, or when that breaks, it reads the turn again from its start. */
  async follow(stream) {
    [this.waiting, this.composer.busy] = [null, true];
    let isRecheck = false;
    while (!this.signal.aborted) {
      let last;
      try {
        if (!stream) {
          stream = await events(sessionPath(this.name, "/events"), { signal: this.signal });
          this.reply.restart();
        }
        fill(this.reply.state, waitingState("Working…"));
        for await (last of stream) this.reply.update(last);
        if (last && mayGoOn(last) && !isRecheck) {
          [stream, isRecheck] = [null, true];
          continue;
        }
        if (last?.type === "done" || last?.type === "error") return this.settle(last);
      } catch (error) {
        if (!isOutage(error)) return this.settle({ error, isRefused: true });
      }
      isRecheck = false;
      fill(this.reply.state, waitingState("The connection was lost. Reconnecting…"));
      stream = await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS, null));
    }
  }

  settle(end) {
    if (this.signal.aborted) return;
    this.composer.busy = false;
    this.reply.endSteps();
    if (this.me.approver) countApprovals(this.signal);
    if (end.error) return fill(this.reply.state, this.failure(end));
    this.reply.show(end);
    this.waiting = end.status === "suspended" ? end : null;
    // Only those who may answer an approval get its `id`.
    const item = (asked) => pendingItem(asked, asked.id && ((answer) => this.decide(end, answer)));
    const note =
      end.pending.some((asked) => !asked.id) &&
      waitingState("Waiting for an approver. You can leave, and come back later.");
    fill(this.reply.state, this.waiting && [el("div.card", end.pending.map(item)), note]);
    announce(this.waiting ? this.reply.state.innerText : end.answer);
  }

  failure({ error, request_id, isRefused }) {
    if (isRefused)
      return errorState(
        error,
        button("Try again", () => this.follow()),
      );
    const resume = () => {
      this.composer.input.focus();
      this.begin(sessionPath(this.name, "/resume"), {}).then(
        (stream) => this.follow(stream),
        (error) => this.report(error),
      );
    };
    if (error.code === "interrupted")
      return el("div.actions", el("p.note", "This turn was interrupted."), button("Continue", resume));
    return errorState({ ...error, requestId: request_id }, error.code !== "stopped" && button("Try again", resume));
  }

  /** Notices that someone else has answered what the turn waits for. */
  async checkWaiting() {
    const seen = this.waiting;
    const now = seen && (await api(sessionPath(this.name), { signal: this.signal }));
    if (!now || this.waiting !== seen || this.composer.busy) return;
    const state = ({ status, approval_id, iterations, pending }) =>
      JSON.stringify([status, approval_id, iterations, pending]);
    if (now.query !== seen.query) this.open();
    else if (state(now) !== state(seen)) this.follow();
  }

  stop() {
    api(sessionPath(this.name, "/cancel"), { body: {} }).catch(
      (error) => error.code === "not_cancelable" || this.report(error),
    );
  }

  report(error) {
    fill(this.problem, errorState(error));
  }
}

const userMessage = (text, ...more) => el("div.from-user", el("p", { dir: "auto" }, text), more);

/** A stored message has its attachments as text after it. They are folded away. */
function storedMessage(content) {
  const found = /\nAttached (?:file|image) .*:$/m.exec(content);
  if (!found) return userMessage(content);
  return userMessage(
    content.slice(0, found.index),
    el("details", el("summary.note", "Attachments"), el("pre", content.slice(found.index + 1))),
  );
}
