// The approvals inbox. Cards never move or vanish while it is open, so that a click cannot land on another approval.

import { api } from "./api.js";
import { announce, el, emptyState, errorState, fill, pageHeader, poll, waitingState } from "./dom.js";
import { ago, literal } from "./format.js";
import { pendingItem } from "./pending.js";

const OUTCOMES = { approve: "Approved", always: "Approved", deny: "Denied", retry: "Running again", skip: "Skipped" };
const MAX_SHOWN = 200;
const QUERY_CUT_AT = 200;

/** The open approvals, oldest first. It also updates the count in the navigation. */
async function openApprovals(signal) {
  const approvals = [];
  let cursor;
  do {
    const page = await api("approvals", { query: { cursor, limit: MAX_SHOWN }, signal });
    approvals.push(...page.approvals);
    cursor = page.next_cursor;
  } while (cursor && approvals.length < MAX_SHOWN);
  document.getElementById("waiting").textContent = approvals.length ? `${approvals.length}${cursor ? "+" : ""}` : "";
  return { approvals: approvals.reverse(), isAll: !cursor };
}

export const countApprovals = (signal) => openApprovals(signal).catch(() => {});

export function approvalsPage({ view, me, signal }) {
  const body = el("div.page-body");
  fill(view, pageHeader("Approvals"), body);
  if (!me.approver)
    return fill(body, emptyState("shield", "This page is for approvers", "You may not answer approvals."));
  const list = el("div.stack");
  const state = el("div", waitingState());
  const cards = new Map();
  const refresh = async () => {
    const { approvals, isAll } = await openApprovals(signal);
    const open = new Set(approvals.map((each) => each.approval_id));
    for (const [id, card] of cards) if (isAll && !open.has(id) && cards.delete(id)) card.close("No longer waiting");
    for (const approval of approvals.filter((each) => !cards.has(each.approval_id))) {
      cards.set(approval.approval_id, approvalCard(approval, update));
      list.append(cards.get(approval.approval_id).node);
    }
    fill(
      state,
      !list.firstChild && emptyState("check", "Nothing is waiting", "What needs your approval appears here."),
    );
  };
  const update = () => refresh().catch((error) => fill(state, errorState(error, el("small", "Trying again…"))));
  fill(body, el("div.stack", list, state));
  update().then(() => poll(5, signal, update));
}

function approvalCard({ approval_id, user, query, updated, pending }, update) {
  const outcome = el("span.badge.attention", { tabindex: -1 }, "Waiting");
  const close = (text, tone = "neutral") => {
    if (node.classList.contains("closed") && tone === "neutral") return;
    node.classList.add("closed");
    for (const controls of node.querySelectorAll("fieldset")) controls.disabled = true;
    Object.assign(outcome, { className: `badge ${tone}`, textContent: text });
  };
  const decide = async (body) => {
    await api(`approvals/${approval_id}`, { body: { ...body, background: true } });
    // What is left of the turn's approvals gets a new id, and so a new card.
    const text = OUTCOMES[body.decision] + (pending.length > 1 ? ` 1 of ${pending.length}, the rest follow` : "");
    close(text, body.decision === "deny" ? "bad" : "good");
    outcome.focus();
    announce(text);
    setTimeout(update, 500);
  };
  const who = el("div.who", el("strong", user ?? "Someone"), " asked ", ago(updated));
  const quote = el("q", { dir: "auto" }, literal(query || " "), [...query].length >= QUERY_CUT_AT && "…");
  const avatar = el("span.avatar", { "aria-hidden": "true" }, [...(user ?? "?")][0]);
  const node = el(
    "article.card.approval",
    el("header", avatar, who, outcome, quote),
    pending.map((asked) => pendingItem(asked, decide)),
  );
  return { node, close };
}
