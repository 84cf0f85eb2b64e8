// Renders the Markdown that models usually write as DOM nodes. HTML stays text, and an image becomes a link.

import { el, externalLink } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(`{3,}(?!.*`)|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ :|-]+$/;
// Every repetition that can fail is bounded, so that unclosed marks cannot take quadratic time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,2})(?<code>[^`].{0,500}?)\k<ticks>/,
    /(?<image>!?)\[(?<label>[^[\]]{0,300})\]\((?<address>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /\[(?<cited>\d{1,3}(?:, ?\d{1,3}){0,9})\]/,
    /(?<url>https?:\/\/[^\s<>()]{0,2000}[^\s<>().,;:!?'"*_\]])/,
    /\*\*(?<strong>\S.{0,500}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,500}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,500}?)(?<!\s)\k<mark>(?![\w*])/,
  ]
    .map((each) => each.source)
    .join("|"),
  "g",
);

/** The nodes for `text`. `cite(n)` gives the node for a citation such as `[1]`, if there is such a source. */
export const markdown = (text, cite = () => null) => blocks(text.split(/\r?\n/), cite, 0);

function blocks(lines, cite, depth) {
  if (depth > MAX_DEPTH) return [el("p", lines.join("\n"))];
  const nodes = [];
  let at = 0;
  const takeWhile = (belongs) => {
    const start = at++;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");
  const startsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((each) => each.test(line)) || startsTable();
  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at++;
    } else if ((found = FENCE.exec(line))) {
      const code = takeWhile((next) => !next.trimStart().startsWith(found[1])).slice(1);
      nodes.push(el("pre", { tabindex: 0 }, el("code", code.join("\n"))));
      at++;
    } else if ((found = HEADING.exec(line))) {
      nodes.push(el(`h${Math.min(found[1].length + 1, 6)}`, inline(found[2], cite)));
      at++;
    } else if (RULE.test(line)) {
      nodes.push(el("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((each) => each.replace(QUOTE, ""));
      nodes.push(el("blockquote", blocks(quoted, cite, depth + 1)));
    } else if ((found = ITEM.exec(line))) {
      const sameKind = (next) => ITEM.test(next) && !ITEM.exec(next)[2] === !found[2];
      nodes.push(
        list(
          takeWhile((next) => !next || next.startsWith("  ") || sameKind(next)),
          cite,
          depth,
        ),
      );
    } else if (startsTable()) {
      nodes.push(
        table(
          takeWhile((next) => next.includes("|")),
          cite,
        ),
      );
    } else {
      const paragraph = takeWhile((next) => next.trim() && !startsBlock(next));
      nodes.push(el("p", inline(paragraph.join("\n"), cite)));
    }
  }
  return nodes;
}

function list(lines, cite, depth) {
  const [marker, indent, start] = ITEM.exec(lines[0]);
  const items = [];
  for (const line of lines) {
    const found = ITEM.exec(line);
    if (found && found[1].length < indent.length + 2) items.push([line.slice(found[0].length)]);
    else items.at(-1).push(line.replace(/^ +/, (spaces) => spaces.slice(marker.length)));
  }
  return el(
    start ? "ol" : "ul",
    { start },
    items.map((item) => el("li", blocks(item, cite, depth + 1))),
  );
}

function table(lines, cite) {
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/)
      .map((cell) => cell.trim());
  const [head, rule, ...rows] = lines.map(cells);
  const alignment = (column) => ({ class: /^-+:$/.test(rule[column]) && "number" });
  const row = (tag, texts) =>
    el(
      "tr",
      texts.map((text, column) => el(tag, alignment(column), inline(text, cite))),
    );
  const body = el(
    "tbody",
    rows.map((each) => row("td", each)),
  );
  return el("div.scrolls", { tabindex: 0 }, el("table", el("thead", row("th", head)), body));
}

function inline(text, cite, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const found of text.matchAll(INLINE)) {
    nodes.push(
      text.slice(end, found.index),
      span(found.groups, cite, (inner) => inline(inner, cite, depth + 1)) ?? found[0],
    );
    end = found.index + found[0].length;
  }
  return [...nodes, text.slice(end)];
}

function span({ escaped, code, image, label, address, cited, url, ...emphasis }, cite, render) {
  if (escaped) return escaped;
  if (code) return el("code", code);
  if (url) return externalLink(url, url);
  if (address) return externalLink(address, image ? `Image: ${label || address}` : render(label || address));
  if (cited) {
    const marks = cited.split(",").map((number) => cite(Number(number)));
    return marks.every(Boolean) ? marks : null;
  }
  const tag = ["strong", "del", "em"].find((each) => emphasis[each]);
  return el(tag, render(emphasis[tag]));
}
