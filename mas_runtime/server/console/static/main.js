// Finds out who the user is, and shows the page that the address names, as in #/sessions/NAME.
// An address only ever reads: were it to send or approve anything, another site could link to it.

import { api, key } from "./api.js";
import { approvalsPage, countApprovals } from "./approvals.js";
import { chatPage } from "./chat.js";
import { button, el, errorState, fill, icon, load, poll } from "./dom.js";
import { sessionsPage } from "./sessions.js";
import { usagePage } from "./usage.js";

const PAGES = new Map(
  Object.entries({ chat: chatPage, approvals: approvalsPage, sessions: sessionsPage, usage: usagePage }),
);
const main = document.querySelector("main");
const sidebar = document.getElementById("sidebar");
let me = null;
let leaving = new AbortController();

function start() {
  load(main, async () => {
    me = await api("me");
    document.getElementById("agent").textContent = me.agent;
    document.querySelector("[data-page=approvals]").hidden = !me.approver;
    fill(document.getElementById("account"), me.user && el("span.user", { title: me.user }, me.user), keyButton());
    sidebar.hidden = false;
    showPage();
  });
}

function keyButton() {
  const signOut = () => {
    sessionStorage.clear();
    location.replace("console");
  };
  if (key.get()) return button("Sign out", signOut, "quiet");
  // Only MAS_APPROVER_KEY is set, so chat is open to all.
  return me.sign_in === "none" && !me.approver && button("Enter a key", () => showSignIn(), "quiet");
}

/** Unlike decodeURIComponent, this takes a stray % as it is. */
const decoded = (text = "") => new URLSearchParams(`text=${text}`).get("text");

/** Each page gets `view` to fill, the `name` from the address, `me`, and a `signal` that aborts when the user leaves. */
function showPage() {
  if (!me) return;
  leaving.abort();
  leaving = new AbortController();
  const [, given, name] = /^#\/(\w+)(?:\/(.+))?/.exec(location.hash) ?? [];
  const page = PAGES.has(given) ? given : "chat";
  for (const link of sidebar.querySelectorAll("[data-page]"))
    link.ariaCurrent = link.dataset.page === page ? "page" : null;
  document.title = `${page[0].toUpperCase()}${page.slice(1)} · ${me.agent}`;
  const view = el(`div.page.${page}`);
  fill(main, view);
  PAGES.get(page)({ view, name: decoded(name), me, signal: leaving.signal });
  if (me.approver && page !== "approvals") {
    countApprovals(leaving.signal);
    poll(30, leaving.signal, () => countApprovals(leaving.signal));
  }
  (view.querySelector("textarea") ?? view.querySelector("h1")).focus();
}

/** `refusal` is the 401 that led here, if any. */
function showSignIn(refusal) {
  const wasRefused = refusal && key.get();
  const wantsKey = !refusal || refusal.code === "invalid_api_key";
  me = null;
  key.forget();
  leaving.abort();
  sidebar.hidden = true;
  const input = el("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~][ -~]*\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    key.set(input.value.trim());
    start();
  };
  const form = el(
    "form",
    { onsubmit },
    el("label", wantsKey ? "Key" : "Token", input),
    el("button.primary", "Sign in"),
  );
  const throughProxy = [
    el("p", "You are not signed in, or your sign-in has expired."),
    button("Sign in again", () => location.reload(), "primary"),
    refusal?.code === "invalid_token" &&
      el("details", { open: Boolean(wasRefused) }, el("summary", "I have a token"), form),
  ];
  const problem = wasRefused && errorState(wantsKey ? { message: "That key was not accepted." } : refusal);
  const ways = wantsKey
    ? [el("p", "Enter the key that you were given. It is kept until you close this tab."), form]
    : throughProxy;
  fill(main, el("div.card.sign-in", el("span.state-icon", icon("key")), el("h1", "Sign in"), ways, problem));
  main.querySelector("button, input").focus();
}

addEventListener("signed-out", (event) => main.querySelector(".sign-in") || showSignIn(event.detail));
addEventListener("hashchange", showPage);
start();
