// Shows what a turn waits for, an approval or a question, with the controls that answer it.

import { button, el, errorState, fill, icon } from "./dom.js";
import { fieldList, literal } from "./format.js";

const LABELS = {
  approve: "Approve",
  always: "Always approve in this session",
  deny: "Deny",
  retry: "Run it again",
  skip: "Skip it",
};

/** One entry of `pending`. `decide(body)` sends the answer, and rejects if it is refused. Without it there are no controls. */
export function pendingItem(asked, decide) {
  const problem = el("div");
  const controls = el("fieldset");
  const send = async (body) => {
    const focused = document.activeElement;
    controls.disabled = true;
    fill(problem);
    try {
      await decide({ ...body, only: asked.id });
    } catch (error) {
      fill(problem, errorState(error));
      controls.disabled = false;
      focused.focus();
    }
  };
  const isQuestion = asked.about === "question";
  if (decide) fill(controls, isQuestion ? answerForm(asked, send) : decisionButtons(asked, send));
  const details = isQuestion ? el("p.asked", { dir: "auto" }, literal(asked.text)) : evidence(asked);
  return el(
    "section.pending",
    el("h2", icon(isQuestion ? "chat" : "shield"), el("span", headline(asked))),
    details,
    decide && controls,
    problem,
  );
}

function headline({ about, agent, tool, rule }) {
  const call = el("code", tool);
  // A tool server's question names the server, so that it cannot pose as the agent.
  if (about === "question" && rule.startsWith("mcp:"))
    return [`The tool server ${rule.slice(4)} asks, in a call of `, call];
  return (
    {
      tool_call: [`${agent} wants to call `, call],
      tool_result: [`${agent} is about to read the result of `, call],
      interrupted_write: [`${agent} was interrupted while calling `, call],
      model_output: `${agent} is about to use a reply`,
      budget: `${agent} has reached a limit, and wants to go on`,
    }[about] ?? `${agent} asks`
  );
}

/** All that is being approved, uncut, and why approval is needed. */
function evidence({ args, diff, text, reason, rule }) {
  return [
    diff ? diffView(diff) : args && Object.keys(args).length > 0 && fieldList(args),
    text && el("pre", literal(text)),
    rule &&
      el(
        "p.reason",
        el("strong", "Reason "),
        literal(reason || "This needs a person's approval."),
        " ",
        el("code", rule),
      ),
  ];
}

export function diffView(diff) {
  const kind = (line, index) => (index < 2 ? "b" : ({ "+": "ins", "-": "del" }[line[0]] ?? "span"));
  return el(
    "pre.diff",
    diff.split("\n").map((line, index) => el(kind(line, index), literal(line || " "))),
  );
}

function decisionButtons({ decisions }, send) {
  const label = "Reason to deny (optional)";
  const reason = el("input", { "aria-label": label, placeholder: label, maxlength: 2000 });
  const choice = (decision, index) => {
    const body = () => (decision === "deny" ? { decision, reason: reason.value } : { decision });
    return button(LABELS[decision], () => send(body()), decision === "deny" ? "danger" : index ? "plain" : "primary");
  };
  const denial = decisions.includes("deny") && el("div.denial", reason, choice("deny"));
  return el("div.actions", decisions.filter((each) => each !== "deny").map(choice), denial);
}

function answerForm({ options = [], schema }, send) {
  const answer = (text) => send({ decision: "answer", text });
  const decline = button("Don't answer", () => send({ decision: "deny" }), "quiet");
  const fields = Object.entries(schema?.properties ?? {});
  if (schema && !fields.length) {
    return el(
      "div.actions",
      button("Yes", () => answer("yes"), "primary"),
      button("No", () => answer("no")),
      decline,
    );
  }
  const inputs = fields.map(([name, field]) => formInput(field, schema.required.includes(name)));
  const free = el("input", { "aria-label": "Your answer", placeholder: "Your answer", required: true, dir: "auto" });
  const onsubmit = (event) => {
    event.preventDefault();
    const valueOf = (input) => (input.multiple ? [...input.selectedOptions].map((each) => each.value) : input.value);
    const given = fields.map(([name], index) => [name, valueOf(inputs[index])]).filter(([, value]) => value.length);
    answer(schema ? JSON.stringify(Object.fromEntries(given)) : free.value);
  };
  return el(
    "form",
    { onsubmit },
    options.length > 0 &&
      el(
        "div.actions",
        options.map((option) => button(option, () => answer(option))),
      ),
    fields.map(([name, field], index) =>
      el("label", field.title || name, field.description && el("small", field.description), inputs[index]),
    ),
    el("div.actions", !schema && free, el("button.primary", "Answer"), decline),
  );
}

/** The control for one field of a tool server's form. The server converts and checks the values. */
function formInput(field, isRequired) {
  const required = isRequired && !("default" in field);
  const { enum: values, enumNames: names } =
    field.type === "boolean" ? { enum: ["true", "false"], enumNames: ["Yes", "No"] } : (field.items ?? field);
  if (values) {
    const [multiple, defaults] = [field.type === "array", [field.default].flat().map(String)];
    const options = values.map((value, index) =>
      el("option", { value, selected: defaults.includes(value) }, names?.[index] ?? value),
    );
    return el("select", { required, multiple }, !multiple && el("option"), options);
  }
  const step = { integer: 1, number: "any" }[field.type];
  return el("input", {
    required,
    value: field.default,
    ...(step && { type: "number", step, min: field.minimum, max: field.maximum }),
  });
}
