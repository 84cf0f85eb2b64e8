"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent), { spans, lanes } = data;
const LEVELS = { turn: 0, agent: 1, step: 2 }, SPARE_ROWS = 100;
const arrows = data.arrows.map(([shape, source, target, at, label, bad]) => ({ shape, source, target, span: spans[at], label, bad }));
let view = data.view, shown = [], chosen = null, drawnAt = 0, [begin, end] = [0, data.length];

const above = [];
for (const span of spans) {
  Object.assign(span, { span, children: [], level: LEVELS[span.kind] ?? 3, parent: above[span.depth - 1] });
  span.parent?.children.push(span);
  above[span.depth] = span;
}
// The shallowest level among a span's descendants says whether it must be open to show that level.
for (const span of [...spans].reverse()) {
  if (span.parent) span.parent.holds = Math.min(span.parent.holds ?? 9, span.level, span.holds ?? 9);
}

function add(parent, tag, className, text, style) {
  const element = parent.appendChild(document.createElement(tag));
  element.className = className;
  element.textContent = text ?? "";
  Object.assign(element.style, style);
  return element;
}

const rowHeight = () => (view === "timeline" ? 24 : 38);
const laneGap = () => Math.max(110, Math.min(240, ($("view").clientWidth - 400) / Math.max(lanes.length - 1, 1)));
const laneX = (lane, gap) => 64 + lane * gap;
const percent = (time) => (100 * (time - begin)) / (end - begin);
const figures = ({ figures: [time, tokens, cost] }) => [time, tokens && tokens + " tokens", cost].filter(Boolean).join(" · ");

function filter() {
  const words = $("find").value.toLowerCase(), lane = Number($("lane").value), trouble = $("trouble").checked;
  const holds = (span) => (span.text ??= [span.title, ...span.fields.map((fact) => fact[1])].join("\n").toLowerCase()).includes(words);
  const fits = (row) => (!trouble || row.bad) && (!lane || [row.lane, row.source, row.target].includes(lane)) && (!words || holds(row.span));
  const all = view === "timeline" ? spans : arrows, found = all.filter(fits), level = $("level").selectedIndex;
  if (view === "trajectory") shown = found;
  else if (words || lane || trouble) {
    const kept = new Set();
    for (let span of found) for (; span && !kept.has(span); span = span.parent) kept.add(span);
    shown = spans.filter((span) => kept.has(span));
  } else {
    // A fold that the reader opened shows all its children. Otherwise the level decides.
    shown = spans.filter((span) => {
      const { parent } = span;
      span.reached = !parent || (parent.reached && parent.open !== false);
      return span.reached && (parent?.open || span.level <= level || span.holds <= level);
    });
  }
  $("count").textContent = found.length < all.length ? `${found.length} of ${all.length} rows` : "";
  draw();
}

function drawArrow(row, arrow, gap, width) {
  const { shape, span } = arrow, [left, right] = [arrow.source, arrow.target].map((lane) => laneX(lane, gap)).sort((a, b) => a - b);
  row.classList.add(shape);
  if (shape === "divider") {
    add(row, "div", "label", [arrow.label, arrow.label.startsWith("Turn") && figures(span)].filter(Boolean).join(" · "));
    return;
  }
  lanes.forEach((_, lane) => add(row, "div", "life", "", { left: laneX(lane, gap) + "px" }));
  add(row, "div", arrow.target < arrow.source ? "arrow back" : "arrow", "", { left: left + "px", width: shape === "action" ? "" : right - left + "px" });
  const label = add(row, "div", "label", "", { left: left + 8 + "px", maxWidth: width - left - 20 + "px" });
  add(label, "bdi", "", arrow.label);
  if (shape === "action" && figures(span)) add(label, "small", "", figures(span));
}

function drawBar(track, span, extra) {
  const from = Math.max(percent(span.from), 0), to = Math.min(percent(span.to), 100);
  if (to >= from) add(track, "div", `bar ${span.kind} ${span.bad ? "bad" : ""} ${extra}`, "", { left: `min(${from}%, 100% - 2px)`, width: to - from + "%" });
}

function drawSpan(row, span, next) {
  const open = next?.parent === span, name = add(row, "div", "cell", "", { paddingLeft: 4 + Math.min(span.depth, 16) * 12 + "px" });
  add(name, "span", "fold", span.children.length ? (open ? "▾" : "▸") : "").onclick = (event) => {
    event.stopPropagation();
    fold(span, !open);
  };
  add(name, "span", "", span.title);
  for (const figure of span.figures) add(row, "div", "cell figure", figure);
  const track = add(row, "div", "track"), taken = new Set(), inner = open ? [] : [...span.children];
  drawBar(track, span, "");
  // A folded row shows the calls inside it, but no more of them than can be told apart.
  for (const each of inner) {
    for (const child of each.children) inner.push(child);
    const place = [each.kind, each.bad, Math.round(percent(each.from) * 2), Math.round(percent(each.to) * 2)].join();
    if (each.level === 3 && !taken.has(place)) drawBar(track, each, "inner");
    taken.add(place);
  }
}

function drawHead(head, gap) {
  if (view === "trajectory") {
    lanes.forEach((name, lane) => (add(head, "div", "name", name, { left: laneX(lane, gap) + "px", width: (lane ? gap - 8 : 100) + "px" }).title = name));
    return;
  }
  ["", "Time", "Tokens in → out", "Cost"].forEach((name) => add(head, "div", "cell figure", name));
  // The unit goes by the part in view, so that a zoom into a long turn still has round figures.
  const [unit, sign] = end - begin >= 36e6 ? [36e5, " h"] : end - begin >= 6e5 ? [6e4, " min"] : end >= 1e3 ? [1e3, " s"] : [1, " ms"];
  const track = add(head, "div", "track"), rough = (end - begin) / unit / Math.max(track.clientWidth / 90, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, Math.round([1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit));
  for (let time = Math.ceil(begin / step) * step; percent(time) < 92; time += step) {
    add(track, "div", "tick", time / unit + sign, { left: percent(time) + "%" });
  }
}

// Only the rows near the window exist, so that a long session scrolls like a short one.
function draw() {
  const height = rowHeight(), gap = laneGap(), box = $("view");
  const width = Math.max(box.clientWidth, view === "timeline" ? 860 : laneX(lanes.length - 1, gap) + 320);
  box.className = view;
  for (const part of [$("head"), $("rows")]) {
    part.replaceChildren();
    part.style.width = width + "px";
  }
  $("rows").style.height = shown.length * height + "px";
  drawHead($("head"), gap);
  drawnAt = Math.floor(box.scrollTop / height);
  const last = Math.min(shown.length, drawnAt + box.clientHeight / height + SPARE_ROWS);
  for (let at = Math.max(drawnAt - SPARE_ROWS, 0); at < last; at++) {
    const item = shown[at], classes = `row ${item.span.kind} ${item.bad ? "bad" : ""} ${item === chosen ? "chosen" : ""}`;
    const row = add($("rows"), "div", classes, "", { top: at * height + "px", height: height + "px" });
    row.onclick = () => choose(item);
    if (view === "timeline") drawSpan(row, item, shown[at + 1]);
    else drawArrow(row, item, gap, width);
  }
}

function choose(item) {
  const details = $("details");
  chosen = item;
  details.hidden = $("zoom").disabled = !item;
  details.replaceChildren();
  if (item) {
    add(details, "button", "", "Close").onclick = () => choose(null);
    add(details, "h2", "", item.span.title);
    add(details, "p", "", [lanes[item.span.lane], figures(item.span)].filter(Boolean).join(" · "));
    addFields(details, item.span.fields);
    if (item.span.request) {
      add(details, "h2", "", "Request");
      addFields(details, item.span.request.flatMap(([from, to]) => data.messages.slice(from, to)));
    }
  }
  draw();
}

function addFields(parent, fields) {
  const list = add(parent, "dl", "");
  for (const [name, value] of fields) {
    add(list, "dt", "", name);
    add(list, "dd", "", value);
  }
}

function fold(span, open) {
  span.open = open;
  if (open) for (const child of span.children) child.open ??= false;
  filter();
}

function reveal() {
  const box = $("view"), top = Math.max(shown.indexOf(chosen), 0) * rowHeight();
  box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + 96 - box.clientHeight));
  draw();
}

function show(name) {
  view = name;
  for (const each of ["trajectory", "timeline"]) $(each).setAttribute("aria-pressed", each === name);
  for (const each of ["level", "zoom", "whole"]) $(each).hidden = name !== "timeline";
  const span = chosen?.span;
  if (name === "timeline") for (let each = span?.parent; each; each = each.parent) each.open = true;
  filter();
  choose(shown.find((item) => item.span === span) ?? null);
  reveal();
}

function zoom(from, to) {
  [begin, end] = [from, Math.max(to, from + 1)];
  draw();
}

lanes.forEach((name, lane) => lane && (add($("lane"), "option", "", name).value = lane));
for (const name of ["trajectory", "timeline"]) $(name).onclick = () => show(name);
for (const name of ["find", "lane", "trouble", "level"]) {
  $(name).oninput = () => {
    if (name === "level") for (const span of spans) span.open = undefined;
    filter();
    reveal();
  };
}
$("level").selectedIndex = data.level;
$("zoom").onclick = () => zoom(chosen.span.from, chosen.span.to);
$("whole").onclick = () => zoom(0, data.length);
$("view").onscroll = () => Math.abs($("view").scrollTop / rowHeight() - drawnAt) > SPARE_ROWS / 2 && draw();
$("view").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], open = { ArrowRight: true, ArrowLeft: false }[event.key];
  if (step) {
    choose(shown[shown.indexOf(chosen) + step] ?? chosen);
    reveal();
  } else if (open !== undefined && chosen && view === "timeline") fold(chosen, open);
  else if (event.key === "Escape") choose(null);
  else return;
  event.preventDefault();
};
onresize = draw;
show(view);
