// The list of sessions, and one session with its trajectory.

import { api, sessionPath } from "./api.js";
import { button, el, emptyState, errorState, fill, load, pageHeader, select } from "./dom.js";
import { ago, count, statusBadge, statusName } from "./format.js";
import { trajectory } from "./trajectory.js";

const FILTERS = ["running", "suspended", "ok", "failed", "stopped", "interrupted", "unfinished"];

export function sessionsPage({ view, name, me }) {
  const body = el("div.page-body");
  if (name) return sessionPage(view, body, name);
  const show = (status) =>
    load(body, async () => {
      const page = await api("sessions", { query: { status } });
      if (page.sessions.length) return el("div.card.rows", rows(page, status, me));
      if (status) return emptyState("list", "No such sessions", "None of your sessions has this status.");
      return emptyState(
        "list",
        "No sessions yet",
        el("a", { href: "#/chat" }, "Start a chat"),
        ", and it appears here.",
      );
    });
  const options = [["", "All statuses"], ...FILTERS.map((status) => [status, statusName(status)])];
  fill(
    view,
    pageHeader(
      "Sessions",
      select("Status", options, (event) => show(event.target.value)),
    ),
    body,
  );
  show("");
}

function rows({ sessions, next_cursor }, status, me) {
  const row = ({ session, title, user, turns, updated, status }) =>
    el(
      "a.row",
      { href: `#/sessions/${encodeURIComponent(session)}` },
      el("span.row-title", { dir: "auto" }, title || session),
      statusBadge(status),
      el("small", user !== me.user && user && `${user} · `, count(turns, "turn"), " · ", ago(updated)),
    );
  const more = el("div");
  const showMore = async () => {
    await load(more, async () => rows(await api("sessions", { query: { status, cursor: next_cursor } }), status, me));
    more.querySelector("a, button")?.focus();
  };
  return [sessions.map(row), next_cursor && fill(more, button("Show older sessions", showMore, "more"))];
}

function sessionPage(view, body, name) {
  const problem = el("div");
  const remove = () => {
    if (!confirm("Delete this session? This cannot be undone.")) return;
    api(sessionPath(name), { method: "DELETE" }).then(
      () => {
        document.querySelector("[data-page=chat]").href = "#/chat";
        location.replace("#/sessions");
      },
      (error) => fill(problem, errorState(error)),
    );
  };
  const chat = el("a.button", { href: `#/chat/${encodeURIComponent(name)}` }, "Open in chat");
  fill(view, pageHeader("Session", chat, button("Delete", remove, "danger")), body);
  load(body, async () =>
    el("div.stack", problem, await trajectory(name), el("p.note", "Its name is ", el("code", name))),
  );
}
