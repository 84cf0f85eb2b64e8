// Tokens and cost: totals, a chart by day, and a table by user, agent or model.

import { api } from "./api.js";
import { el, emptyState, fill, load, pageHeader, select } from "./dom.js";
import { count, dollars } from "./format.js";

const DAY_MS = 86_400_000;
const PERIODS = [
  [30, "Last 30 days"],
  [7, "Last 7 days"],
  [90, "Last 90 days"],
];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const dayName = (day) => new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
const MEASURES = {
  known_cost_usd: { name: "Cost", format: dollars },
  total_tokens: { name: "Tokens", format: compact },
  llm_calls: { name: "Calls", format: compact },
};

export function usagePage({ view }) {
  const body = el("div.page-body");
  const show = (length) => load(body, () => report(length));
  fill(
    view,
    pageHeader(
      "Usage",
      select("Period", PERIODS, (event) => show(Number(event.target.value))),
    ),
    body,
  );
  show(PERIODS[0][0]);
}

async function report(length) {
  const days = Array.from({ length }, (_, index) =>
    new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  const { usage, everyone } = await api("usage", { query: { by: "day", since: days[0] } });
  if (!usage.length) return emptyState("chart", "No usage yet", `No model was called in the last ${length} days.`);
  const sum = (field) => usage.reduce((total, row) => total + row[field], 0);
  const total = ([field, { name, format }]) => el("div.card", el("dt", name), el("dd", format(sum(field))));
  const unpriced =
    sum("unpriced_calls") > 0 && ` The cost leaves out ${count(sum("unpriced_calls"), "call")} with no known price.`;
  return el(
    "div.stack",
    el("dl.totals", Object.entries(MEASURES).map(total)),
    chart(days, usage, sum("known_cost_usd") ? "known_cost_usd" : "total_tokens"),
    breakdown(days[0], everyone ? ["user", "model", "agent"] : ["model", "agent"]),
    el("p.note", everyone ? "This covers everyone." : "This is your own usage.", " Days are in UTC.", unpriced),
  );
}

function chart(days, usage, firstField) {
  const byDay = new Map(usage.map((row) => [row.day, row]));
  const plot = el("div.plot", { role: "img" });
  const draw = (field) => {
    const { name, format } = MEASURES[field];
    const values = days.map((day) => byDay.get(day)?.[field] ?? 0);
    const highest = Math.max(...values);
    const top = roundUp(highest || 1);
    const bar = (value, index) =>
      el(
        "span",
        { title: `${dayName(days[index])}: ${format(value)}` },
        el("span", { style: { height: `${(100 * value) / top}%` } }),
      );
    plot.ariaLabel = `${name} per day. The highest is ${format(highest)}, on ${dayName(days[values.indexOf(highest)])}.`;
    fill(
      plot,
      el(
        "div.scale.number",
        [top, top / 2, 0].map((value) => el("span", format(value))),
      ),
      el("div.bars", values.map(bar)),
      el(
        "div.dates",
        [0, days.length >> 1, -1].map((index) => el("span", dayName(days.at(index)))),
      ),
    );
  };
  const measure = select(
    "Measure",
    Object.entries(MEASURES).map(([field, { name }]) => [field, name]),
    () => draw(measure.value),
  );
  draw((measure.value = firstField));
  return el("section.card.chart", el("header", el("h2", "Per day"), measure), plot);
}

/** The next round number, for the top of the scale. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}

function breakdown(since, groups) {
  const body = el("div.scrolls", { tabindex: 0 });
  const show = (by) =>
    load(body, async () => {
      const { usage } = await api("usage", { query: { by, since } });
      const cost = (row) =>
        row.unpriced_calls === row.llm_calls
          ? "unknown"
          : dollars(row.known_cost_usd) + (row.unpriced_calls ? "+" : "");
      const figures = (row) => [cost(row), compact(row.total_tokens), row.llm_calls.toLocaleString("en")];
      return el(
        "table",
        el(
          "thead",
          el(
            "tr",
            el("th", by[0].toUpperCase() + by.slice(1)),
            ["Cost", "Tokens", "Calls"].map((name) => el("th.number", name)),
          ),
        ),
        el(
          "tbody",
          usage.map((row) =>
            el(
              "tr",
              el("th", { scope: "row" }, row[by] ?? "No user"),
              figures(row).map((text) => el("td.number", text)),
            ),
          ),
        ),
      );
    });
  show(groups[0]);
  const grouping = select(
    "Group by",
    [...groups, "day"].map((by) => [by, `By ${by}`]),
    (event) => show(event.target.value),
  );
  return el("section.card.breakdown", el("header", el("h2", "Breakdown"), grouping), body);
}
