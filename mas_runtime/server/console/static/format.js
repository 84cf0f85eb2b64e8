// Numbers, times, statuses and values, as people read them.

import { el } from "./dom.js";

const STATUSES = {
  ok: ["Done", "good"],
  running: ["Running", "busy"],
  suspended: ["Waiting", "attention"],
  interrupted: ["Interrupted", "neutral"],
  unfinished: ["Unfinished", "neutral"],
  stopped: ["Stopped", "bad"],
  failed: ["Failed", "bad"],
  error: ["Failed", "bad"],
  denied: ["Denied", "bad"],
};
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

export const statusName = (status) => STATUSES[status]?.[0] ?? status;
export const statusBadge = (status) => el(`span.badge.${STATUSES[status]?.[1] ?? "neutral"}`, statusName(status));
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** A `time` element that says how long ago this was, with the date as its tooltip. */
export function ago(timestamp) {
  const date = new Date(timestamp);
  const seconds = (Date.now() - date) / 1000;
  const [unit, size] =
    [
      ["day", 86400],
      ["hour", 3600],
      ["minute", 60],
    ].find(([, size]) => seconds >= size) ?? [];
  const text = unit ? `${count(Math.floor(seconds / size), unit)} ago` : "just now";
  return el("time", { datetime: timestamp, title: date.toLocaleString() }, text);
}

/** A value as text, with escapes for the characters that could hide or reorder what a person approves. */
export function literal(value) {
  const text = typeof value === "string" && value ? value.replaceAll("\r\n", "\n") : JSON.stringify(value, null, 2);
  return text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

/** An object's names and values, whole. */
export const fieldList = (fields) =>
  el(
    "dl.fields",
    Object.entries(fields).map(([name, value]) => [el("dt", literal(name)), el("dd", literal(value))]),
  );
