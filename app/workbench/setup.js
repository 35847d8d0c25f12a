// Setting up a run: the target, what the profile found, the steps, and the Run button.

import { go } from "./address.js";
import { ask, hasKey, pathTo } from "./api.js";
import { absentColumnsButton } from "./columns.js";
import { button, fill, folded, h, snippet, soft } from "./dom.js";
import { withExpectations, withFix, withSuggestion, withTarget } from "./draft.js";
import { select, showAtFields } from "./fields.js";
import { errorBox, load, noticeList, sentence } from "./messages.js";
import { isObject, settingTitle } from "./schema.js";
import { stepGroups } from "./steps.js";
import { differences, methodText } from "./wording.js";

// `before` is the spec that the draft has just replaced, if it came from a run's settings or from its advice.
// `earlier` offers the settings of runs on other tables.
export function setup(draft, before, earlier) {
  const problem = h("div");
  const changes = h("div", { role: "status" });
  const goal = h("div", { className: "goal" });
  const runButton = button("Run", () => run(), "primary");
  const steps = h("div", {}, stepGroups(draft), asText(draft), h("div", { className: "buttons last-run" }, button("Run with these settings", () => run(), "primary")));
  const section = h("section", { "aria-label": "The next run" }, goal, problem, earlier, changes, findings(draft), steps);

  async function run() {
    if (runButton.ariaDisabled === "true") return;
    if (section.querySelector("#spec-text[aria-invalid]")) return reveal(section.querySelector("#spec-text"));
    runButton.ariaDisabled = true;
    try {
      const job = await ask("v1/jobs", { query: { wait: 0, limit: 0 }, body: { dataset_id: draft.dataset.id, spec: draft.spec } });
      if (section.isConnected) go({ run: job.id });
    } catch (error) {
      runButton.ariaDisabled = false;
      draft.refuse(error);
      const reason = section.querySelector(".refusal");
      const control = reason.matches(".field-error") && reason.parentElement.querySelector("[aria-invalid], input, select, summary");
      reveal(control || runButton, reason);
    }
  }

  draft.watch("replace", () => fill(goal, goalFields(draft, (from) => fill(changes, whatChanged(draft, from))), runButton));
  draft.watch("preview", () => {
    const error = draft.refusal ?? draft.error;
    const unplaced = showAtFields(steps.firstChild, error?.errors ?? [], draft);
    const isShown = error && (unplaced.length > 0 || !error.errors?.length);
    fill(problem, isShown && [errorBox(unplaced.length < error.errors?.length ? { detail: "/", errors: unplaced } : error, draft), absentColumnsButton(draft)]);
    if (draft.refusal) markAsRefusal(section.querySelector(".field-error") ?? problem.firstChild, draft.refusal);
  });
  draft.addEventListener("change", () => fill(changes));
  draft.addEventListener("replace", ({ detail }) => fill(changes, detail && whatChanged(draft, detail)));
  fill(changes, before && whatChanged(draft, before));
  return section;
}

function markAsRefusal(element, { code, status }) {
  const cause = code === "expectation_failed" ? "the table fails an expectation" : status === 422 ? "a setting needs a correction" : "the service did not accept it";
  element.prepend(h("b", {}, `Not run, because ${cause}. `));
  element.classList.add("refusal");
}

// Focuses an element, and brings `message` into view.
function reveal(element, message = element) {
  for (let fold = element.parentElement.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  element.focus({ preventScroll: true });
  message.scrollIntoView({ block: "center" });
}

function whatChanged(draft, before) {
  const changes = differences(before, draft.spec);
  if (!changes.length) return null;
  const line = ([setting, from, to]) => h("li", {}, h("b", {}, `${setting}: `), from === "default" ? to : `${from} → ${to}`);
  const undo = button("Undo", () => draft.replace(before, { isAnnounced: false }), "link");
  return h("div", { className: "changed-settings" }, h("div", { className: "row" }, "The settings have changed.", undo), h("ul", {}, changes.map(line)));
}

// `announce` shows how the settings differ from the spec that it is given.
function goalFields(draft, announce) {
  const auto = h("input", { type: "checkbox", onchange: () => draft.set({ search: auto.checked ? { metric: draft.spec.search?.metric, auto: true } : undefined }) });
  const mirror = () => Object.assign(auto, { checked: Boolean(draft.spec.search?.auto), disabled: !draft.spec.target });
  // While only the target changes, each one's settings are remembered, so that going back to it restores them.
  let specsByTarget = new Map();
  let lastSpec;
  const choose = (target) => {
    const before = draft.spec;
    if (before !== lastSpec) specsByTarget = new Map();
    specsByTarget.set(before.target, before);
    const next = specsByTarget.get(target) ?? withTarget(before, target);
    const dropped = Object.keys(before).filter((key) => !(key in next));
    // `replace` would build this list again, which takes the focus away.
    draft.set({ ...next, ...Object.fromEntries(dropped.map((key) => [key, undefined])) });
    lastSpec = draft.spec;
    if (dropped.some((key) => key !== "target" && !(key === "search" && before.search.auto))) announce(before);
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
      return [found.length ? noticeList(found, draft, fixButton) : soft(`No ${draft.dataset.warnings.length ? "other " : ""}problems were found in the data.`), suggestions(draft, profile)];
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

// The profile's own rules describe the file as it was read, so these are made for the rows after the user's cleaning.
async function addChecks(draft) {
  const { spec, signal } = draft;
  const preview = await ask(pathTo("datasets", draft.dataset.id, "preview"), { query: { suggest_expectations: true }, body: { spec }, signal });
  if (draft.spec !== spec) return addChecks(draft);
  const next = withExpectations(spec, preview.suggested_expectations);
  if (next === spec) return soft("There are no further checks to add.");
  draft.replace(next);
}

function suggestions(draft, { suggested_spec: suggested, reasons, suggested_expectations: rules }) {
  const hasSteps = Object.keys(suggested).some((key) => key !== "target");
  const outcome = h("div", { role: "status" });
  const build = () => [
    h("ul", {}, reasons.map((reason) => h("li", {}, reasonInWords(reason, draft)))),
    h(
      "div",
      { className: "buttons" },
      hasSteps && applyButton(draft, "Use these steps", (spec) => withSuggestion(spec, suggested)),
      rules.length > 0 && button("Add checks for later files", () => load(fill(outcome), "Working out the checks…", () => addChecks(draft), draft)),
    ),
    outcome,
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
