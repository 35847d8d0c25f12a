// Setting up a run: the target, what the profile found, the steps, and the Run button.

import { go } from "./address.js";
import { ask, hasKey, pathTo } from "./api.js";
import { button, fill, folded, h, snippet, soft } from "./dom.js";
import { withFix, withSuggestion } from "./draft.js";
import { select, showAtFields } from "./fields.js";
import { errorBox, load, noticeList, sentence } from "./messages.js";
import { isObject, settingTitle } from "./schema.js";
import { stepGroups } from "./steps.js";
import { differences, methodText } from "./wording.js";

// `before` is the spec that the draft has just replaced, if it came from a run's settings or from its advice.
export function setup(draft, before) {
  const problem = h("div");
  const changes = h("div", { role: "status" });
  const goal = h("div", { className: "goal" });
  const runButton = button("Run", () => run(), "primary");
  const steps = h("div", {}, stepGroups(draft), asText(draft), h("div", { className: "buttons last-run" }, button("Run with these settings", () => run(), "primary")));
  const section = h("section", { "aria-label": "The next run" }, goal, problem, changes, findings(draft), steps);

  async function run() {
    if (runButton.ariaDisabled === "true") return;
    if (section.querySelector("#spec-text[aria-invalid]")) return reveal(section.querySelector("#spec-text"));
    runButton.ariaDisabled = true;
    try {
      const job = await ask("v1/jobs", { query: { wait: 0, limit: 0 }, body: { dataset_id: draft.dataset.id, spec: draft.spec } });
      if (section.isConnected) go({ run: job.id });
    } catch (error) {
      runButton.ariaDisabled = false;
      draft.report(error);
      const first = section.querySelector(".field-error");
      reveal(first?.parentElement.querySelector("[aria-invalid], input, select, summary") ?? runButton);
    }
  }

  draft.watch("replace", () => fill(goal, goalFields(draft), runButton));
  draft.watch("preview", () => {
    const { error } = draft;
    const unplaced = showAtFields(steps.firstChild, error?.errors ?? [], draft);
    const isShown = error && (unplaced.length > 0 || !error.errors?.length);
    fill(problem, isShown && errorBox(unplaced.length < error.errors?.length ? { detail: "/", errors: unplaced } : error, draft));
  });
  draft.addEventListener("change", () => fill(changes));
  draft.addEventListener("replace", ({ detail }) => fill(changes, detail && whatChanged(draft, detail)));
  fill(changes, before && whatChanged(draft, before));
  return section;
}

function reveal(element) {
  for (let fold = element.parentElement.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  element.focus();
  element.scrollIntoView({ block: "center" });
}

function whatChanged(draft, before) {
  const changes = differences(before, draft.spec);
  if (!changes.length) return null;
  const line = ([setting, from, to]) => h("li", {}, h("b", {}, `${setting}: `), from === "default" ? to : `${from} → ${to}`);
  const undo = button("Undo", () => draft.replace(before, { isAnnounced: false }), "link");
  return h("div", { className: "changed-settings" }, h("div", { className: "row" }, "The settings have changed.", undo), h("ul", {}, changes.map(line)));
}

function goalFields(draft) {
  const auto = h("input", { type: "checkbox", onchange: () => draft.set({ search: auto.checked ? { metric: draft.spec.search?.metric, auto: true } : undefined }) });
  const mirror = () => Object.assign(auto, { checked: Boolean(draft.spec.search?.auto), disabled: !draft.spec.target });
  const choose = (target) => {
    const search = draft.spec.target ? draft.spec.search : { auto: true };
    // The other keys describe the previous target.
    draft.set({ target, search: target ? search : undefined, task: undefined, positive_label: undefined });
  };
  draft.watch("change", mirror);
  const names = draft.dataset.columns.map((column) => column.name);
  return [
    h("label", { className: "field" }, "Column to predict", select("Column to predict", names, draft.spec.target, choose, "Nothing: only clean the table")),
    h("label", { className: "switch" }, auto, h("span", {}, h("b", {}, "Choose automatically"), h("small", {}, "Tries many steps and models, and keeps what you set."))),
  ];
}

function applyButton(draft, label, apply) {
  const element = button(label, () => draft.replace(apply(draft.spec)));
  draft.watch("change", () => {
    const isApplied = !differences(draft.spec, apply(draft.spec)).length;
    element.textContent = isApplied ? "Applied" : label;
    // Not `disabled`, which would take the focus away.
    element.ariaDisabled = isApplied;
  });
  return element;
}

function findings(draft) {
  const element = h("div", { className: "findings" });
  let target = Symbol();
  draft.watch("change", () => {
    if (target === draft.spec.target) return;
    target = draft.spec.target;
    load(fill(element), "Looking for problems in the data…", async () => {
      const profile = await ask(pathTo("datasets", draft.dataset.id, "profile"), { query: { target }, signal: draft.signal });
      // The reader's own warnings are already shown under the table.
      const found = profile.findings.filter((finding) => !draft.dataset.warnings.some((each) => each.message === finding.message));
      const fixButton = ({ fix }) => fix && Object.keys(fix).length > 0 && applyButton(draft, "Apply the fix", (spec) => withFix(spec, fix));
      return [found.length ? noticeList(found, draft, fixButton) : soft("No problems were found in the data."), suggestions(draft, profile)];
    });
  });
  return element;
}

// A reason starts with its key in the spec, then "not" if the step was tried and rejected, and then often a method.
function reasonInWords(reason, draft) {
  const [, key, isRejected, rest] = /^(\w+): (not )?(.*)/s.exec(reason) ?? [];
  if (!key) return sentence(reason, draft);
  const text = rest.replace(/^\w+(?= for )/, methodText);
  return [h("b", {}, `${settingTitle(key)}: `), isRejected && "tried and left out: ", sentence(text, draft)];
}

function suggestions(draft, { suggested_spec: suggested, reasons, suggested_expectations: rules }) {
  const hasSteps = Object.keys(suggested).some((key) => key !== "target");
  const build = () => [
    h("ul", {}, reasons.map((reason) => h("li", {}, reasonInWords(reason, draft)))),
    h(
      "div",
      { className: "buttons" },
      hasSteps && applyButton(draft, "Use these steps", (spec) => withSuggestion(spec, suggested)),
      rules.length > 0 && applyButton(draft, "Add checks for later files", (spec) => withFix(spec, { expect: rules })),
    ),
  ];
  return (hasSteps || rules.length > 0) && folded("Suggested steps and checks", build);
}

const spaced = (value) => JSON.stringify(value, null, 1).replace(/([[{])\n */g, "$1").replace(/\n *([\]}])/g, "$1").replace(/\n */g, " ");

export function curlCommand(path, ...options) {
  const lines = [`curl ${inQuotes(new URL(path, document.baseURI).href)}`, hasKey() && '-H "Authorization: Bearer $KEY"', ...options];
  return lines.filter(Boolean).join(" \\\n  ");
}

export const inQuotes = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function asText(draft) {
  const text = h("textarea", { id: "spec-text", className: "code", "aria-label": "The spec", spellcheck: false, rows: 6 });
  const problem = h("div");
  const curl = h("div");

  text.oninput = () => {
    let typed;
    try {
      typed = JSON.parse(text.value);
      if (!isObject(typed)) throw new Error("A spec is an object in braces.");
    } catch (error) {
      text.ariaInvalid = true;
      return fill(problem, errorBox({ detail: `This is not a spec yet. ${error.message}` }));
    }
    draft.replace(typed, { isAnnounced: false });
  };
  draft.watch("change", () => {
    const lines = Object.entries(draft.spec).map(([key, value]) => `  ${JSON.stringify(key)}: ${spaced(value)}`);
    if (document.activeElement !== text) text.value = lines.length ? `{\n${lines.join(",\n")}\n}` : "{}";
    text.ariaInvalid = null;
    fill(problem);
    const body = spaced({ dataset_id: draft.dataset.id, spec: draft.spec });
    fill(curl, snippet("The same run with curl", curlCommand("v1/jobs", "-H 'Content-Type: application/json'", `-d ${inQuotes(body)}`)));
  });
  const startOver = button("Start over", () => draft.replace({}), "link");
  return h("details", { className: "group" }, h("summary", {}, h("span", {}, "As JSON and curl")), h("div", { className: "fold-body" }, text, problem, curl, startOver));
}
