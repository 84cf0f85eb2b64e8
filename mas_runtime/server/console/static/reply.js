// The agent's side of one turn: the tools that it calls, its text as it streams in, and its sources.

import { el, externalLink, fill, icon } from "./dom.js";
import { markdown } from "./markdown.js";

export class Reply {
  #text = "";
  #frame = 0;
  #running = [];
  #steps = el("div.actions");
  #answers = el("div.stack");
  #prose = el("div.prose");
  #sources = el("ol.sources", { "aria-label": "Sources" });
  /** Holds how the turn stands: at work, waiting for someone, or failed. */
  state = el("div.stack");
  node = el("div.reply", this.#steps, this.#answers, this.#prose, this.#sources, this.state);

  /** Takes in one event of the stream. */
  update(event) {
    if (event.type === "tool" || event.type === "delegation")
      return this.#step(event.tool ?? event.member, event.status);
    if (event.type !== "token" && event.type !== "reset") return;
    this.#text = event.type === "token" ? this.#text + event.text : "";
    this.#frame ||= requestAnimationFrame(() => this.show({ answer: this.#text }));
  }

  /** Shows the whole answer. */
  show({ answer, sources = [] }) {
    cancelAnimationFrame(this.#frame);
    [this.#frame, this.#text] = [0, answer];
    const items = new Map(sources.map((source) => [source.n, sourceItem(source)]));
    const citation = (n) =>
      el(
        "button.citation",
        {
          type: "button",
          "aria-label": `Source ${n}`,
          title: items.get(n).lastChild.textContent,
          onclick: () => items.get(n).focus(),
        },
        n,
      );
    fill(
      this.#prose,
      markdown(answer, (n) => items.has(n) && citation(n)),
    );
    fill(this.#sources, [...items.values()]);
    return this;
  }

  /** Forgets the stream so far, which is about to be sent again. */
  restart() {
    this.#running = [];
    fill(this.#steps);
    this.show({ answer: "" });
  }

  /** Keeps a question that the user has answered in view. */
  answered(question, answer) {
    this.#answers.append(el("p", { dir: "auto" }, question), el("div.from-user", el("p", { dir: "auto" }, answer)));
  }

  /** The turn has stopped running, so no call may still look as if it ran. */
  endSteps() {
    for (const { chip } of this.#running.splice(0)) chip.remove();
  }

  #step(name, status) {
    if (status === "started") {
      this.#running.push({ name, chip: this.#steps.appendChild(el("span.chip", el("span.spinner"), name)) });
      return;
    }
    const index = this.#running.findIndex((each) => each.name === name);
    if (index < 0) return;
    const [{ chip }] = this.#running.splice(index, 1);
    const failed = status === "error" || status === "denied";
    chip.classList.add(failed ? "failed" : "ok");
    fill(chip, icon(failed ? "cross" : "check"), name, failed && el("span.offscreen", " failed"));
  }
}

const sourceItem = ({ n, title, url }) => el("li", { tabindex: -1 }, el("span.n", n), externalLink(url, title || url));
