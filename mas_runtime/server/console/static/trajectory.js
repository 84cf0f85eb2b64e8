// A session's turns as timelines of steps. Each step opens to its details, and a model call to its request.

import { api, sessionPath } from "./api.js";
import { button, el, fill, load } from "./dom.js";
import { ago, count, dollars, duration, fieldList, literal, statusBadge } from "./format.js";
import { markdown } from "./markdown.js";
import { diffView } from "./pending.js";

const KINDS = {
  llm_call: ["Model", (step) => step.model],
  tool_call: ["Tool", (step) => step.tool],
  delegation: ["Member", (step) => step.member],
  approval_request: ["Asks", (step) => step.tool ?? step.about],
  governance_decision: ["Decision", (step) => `${step.decision}, by ${step.approver ?? step.by}`],
};
const NOT_STEPS = /^(turn_|tool_call_(pause|resume))/;
const NOT_DETAILS = new Set(
  "v event timestamp session trace_id seq dp_state digest call_id kept ran duration_ms diff began ended depth".split(
    " ",
  ),
);

export async function trajectory(name) {
  const events = [];
  let page = {};
  do {
    page = await api(sessionPath(name, "/trajectory"), { query: { after: page.next_after } });
    events.push(...page.events);
  } while (page.next_after);
  const requestOf = page.with_content && ((id) => api(sessionPath(name, "/request"), { query: { id } }));
  const note = !page.with_content && el("p.note", "You may see each step, but not its arguments, result or request.");
  return el(
    "div.stack",
    note,
    turnsOf(events).map((turn) => turnCard(turn, requestOf)),
  );
}

/** Groups events by turn, and merges each call's start and end into one step. */
function turnsOf(events) {
  const turns = [];
  const calls = new Map();
  const delegations = new Set();
  for (const event of events) {
    if (event.event === "turn_start") turns.push({ start: event, steps: [], elapsed: 0, latest: event });
    const turn = turns.at(-1);
    if (!turn || event.event.startsWith("session_")) continue;
    // Waiting for a person is left out, or an hour of it would flatten all the bars.
    const hasWaited = event.event === "turn_resume" || (event.wait_s > 0 && event.event === "governance_decision");
    if (!hasWaited) turn.elapsed += Math.max(0, Date.parse(event.timestamp) - Date.parse(turn.latest.timestamp));
    turn.latest = event;
    if (event.event === "turn_end") turn.end = event;
    if (event.event === "turn_resume") turn.end = null;
    if (NOT_STEPS.test(event.event)) continue;
    const kind = event.event.replace(/_(start|end)$/, "");
    const known = kind !== event.event && calls.get(kind + event.id);
    const depth = [...(event.id ?? "").matchAll(/\//g)].filter(({ index }) =>
      delegations.has(event.id.slice(0, index)),
    ).length;
    const step = Object.assign(known || { began: turn.elapsed }, event, { event: kind, depth, ended: turn.elapsed });
    if (!known) turn.steps.push(step);
    calls.set(kind + event.id, step);
    if (kind === "delegation") delegations.add(event.id);
  }
  return turns;
}

function turnCard({ start, end, steps, elapsed }, requestOf) {
  const percent = (ms) => `${(100 * ms) / (elapsed || 1)}%`;
  const bar = ({ began, ended }) =>
    el("span.track", ended > began && el("span", { style: { left: percent(began), width: percent(ended - began) } }));
  const usage = end?.usage;
  const facts = [
    start.user,
    usage && count(usage.total_tokens, "token"),
    usage?.cost_usd > 0 && dollars(usage.cost_usd),
  ];
  return el(
    "article.card.turn",
    el(
      "header",
      el(
        "div",
        el("h2", { dir: "auto" }, start.query),
        el(
          "small",
          `Turn ${start.turn} · `,
          facts.filter(Boolean).map((fact) => `${fact} · `),
          ago(start.timestamp),
        ),
      ),
      end ? statusBadge(end.status) : el("span.badge.neutral", "Not finished"),
    ),
    steps.map((step) => stepRow(step, bar(step), requestOf)),
    (end?.answer || end?.error) && el("div.prose", end.answer ? markdown(end.answer) : el("p", end.error)),
  );
}

function stepRow(step, bar, requestOf) {
  const [kind, title] = KINDS[step.event] ?? ["Event", () => step.event.replaceAll("_", " ")];
  const details = el("div.step-details");
  const ontoggle = () => details.firstChild || fill(details, stepDetails(step, requestOf));
  return el(
    `details.step.${kind.toLowerCase()}`,
    { ontoggle },
    el(
      "summary",
      el(
        "span.step-name",
        { style: { paddingLeft: `${step.depth}rem` } },
        el("span.kind", kind),
        el("span", title(step)),
        ["error", "denied"].includes(step.status) && statusBadge(step.status),
      ),
      bar,
      el("small.number", "duration_ms" in step && duration(step.duration_ms)),
    ),
    details,
  );
}

function stepDetails(step, requestOf) {
  const shown = Object.entries(step).filter(
    ([name, value]) => !NOT_DETAILS.has(name) && value !== "" && value !== null,
  );
  const fields = Object.fromEntries(shown);
  if (step.tokens)
    fields.tokens = Object.entries(step.tokens)
      .map(([name, number]) => `${number} ${name}`)
      .join(", ");
  if (step.sources) fields.sources = step.sources.map(({ n, title, url }) => `[${n}] ${title} ${url}`).join("\n");
  if (step.message?.role) fields.message = messageText(step.message);
  const request = el("div.request", { tabindex: -1 });
  const showRequest = () => {
    request.focus();
    load(request, async () => requestView(await requestOf(step.id)));
  };
  if (step.event === "llm_call" && requestOf) fill(request, button("Show the request", showRequest));
  return [fieldList(fields), step.diff && diffView(step.diff), request.firstChild && request];
}

function requestView({ messages, tools }) {
  const tool = ({ function: { name, ...rest } }) => el("details", el("summary", el("code", name)), fieldList(rest));
  return [
    el("h3", "What the model was sent"),
    el(
      "dl.fields",
      messages.map((message) => [el("dt", message.role), el("dd", literal(messageText(message)))]),
    ),
    tools?.length > 0 && [el("h3", `${count(tools.length, "tool")} offered`), el("div.offered", tools.map(tool))],
  ];
}

function messageText({ content, tool_calls }) {
  const parts = Array.isArray(content) ? content.map((part) => part.text ?? `(${part.type})`) : [content];
  const calls = (tool_calls ?? []).map((call) => `${call.function.name}(${call.function.arguments})`);
  return [...parts, ...calls].filter(Boolean).join("\n");
}
