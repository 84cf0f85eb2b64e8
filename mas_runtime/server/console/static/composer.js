// The box in which a message is typed, and files are attached by choosing, pasting or dropping them.

import { el, fill, icon } from "./dom.js";

const DRAFT = "mas-ctl.draft";

export class Composer {
  #files = [];
  #busy = false;
  #chips = el("div.actions");
  #action = el("button.primary");
  input = el("textarea", { rows: 1, "aria-label": "Message", placeholder: "Write a message", dir: "auto" });

  /** `send(text, files)` and `stop()` are called when the user asks for them. */
  constructor(send, stop) {
    const picker = el("input", { type: "file", multiple: true, hidden: true });
    const attach = el(
      "button.quiet",
      { type: "button", "aria-label": "Attach files", title: "Attach files", onclick: () => picker.click() },
      icon("clip"),
    );
    const take = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      this.set(this.input.value, [...this.#files, ...files]);
      picker.value = "";
    };
    const submit = () => this.#busy || !this.input.value.trim() || send(this.input.value, this.#files);
    // The draft outlasts a visit to another page, and signing in again.
    this.input.value = sessionStorage.getItem(DRAFT);
    this.input.oninput = () => sessionStorage.setItem(DRAFT, this.input.value);
    picker.onchange = (event) => take(event, picker);
    this.input.onkeydown = (event) => {
      if (event.key === "Escape" && this.#busy) stop();
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit();
    };
    const handlers = {
      onsubmit: (event) => {
        event.preventDefault();
        this.#busy ? stop() : submit();
        this.input.focus();
      },
      onpaste: (event) => event.clipboardData.types.includes("text/plain") || take(event, event.clipboardData),
      ondragover: (event) => event.preventDefault(),
      ondrop: (event) => take(event, event.dataTransfer),
    };
    this.node = el("form.card.composer", handlers, this.#chips, attach, this.input, this.#action, picker);
    this.busy = false;
  }

  get busy() {
    return this.#busy;
  }

  /** While a turn runs, the button stops it. */
  set busy(isBusy) {
    this.#busy = isBusy;
    this.#action.ariaLabel = this.#action.title = isBusy ? "Stop" : "Send";
    fill(this.#action, icon(isBusy ? "stop" : "send"));
  }

  set(text, files) {
    this.input.value = text;
    this.#files = files;
    this.input.oninput();
    const remove = (file) =>
      this.set(
        this.input.value,
        files.filter((each) => each !== file),
      );
    const removal = (file) =>
      el(
        "button.quiet",
        { type: "button", "aria-label": `Remove ${file.name}`, onclick: () => remove(file) },
        icon("cross"),
      );
    fill(
      this.#chips,
      files.map((file) => fileChip(file, removal(file))),
    );
    this.input.focus();
  }
}

export const fileChip = (file, ...more) => el("span.chip", icon("file"), el("span", file.name), more);

/** The file as an entry of `attachments`. */
export const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.readAsDataURL(file);
  });
