// Part 2: the spec, as a form and as JSON, and the findings whose fixes change it.

import { ask, hasKey } from "./api.js";
import { $, attempt, fill, h, noticeList, showError, withCode, words } from "./dom.js";
import { input, select } from "./fields.js";
import { methodsOf, specFields } from "./schema.js";
import { current, remember } from "./state.js";

const ALWAYS_SHOWN = ["features", "derive", "split"];
let dataset;
let profile = null;

const spec = () => current().spec;
const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function startSpec() {
  $("spec-text").oninput = readText;
  $("reset-spec").onclick = () => replace({ target: spec().target });
}

export function showSpec(opened) {
  dataset = opened;
  $("spec").hidden = false;
  showForm();
  showText();
  loadProfile();
}

function store(next) {
  const target = spec().target;
  remember({ spec: Object.fromEntries(Object.entries(next).filter(([, value]) => value !== undefined && value !== null)) });
  showError($("run-error"), null);
  if (spec().target !== target) loadProfile();
  refresh();
}

// For a change in one of the form's own inputs, which keeps the focus if the form is left as it is.
function set(key, value) {
  store({ ...spec(), [key]: value });
  showText();
}

function replace(next) {
  store(next);
  showForm();
  showText();
}

function readText() {
  try {
    const typed = JSON.parse($("spec-text").value);
    if (!isObject(typed)) throw new Error("A spec is an object in braces.");
    store(typed);
    showForm();
    showError($("spec-error"), null);
  } catch (error) {
    showError($("spec-error"), { detail: `This is not a spec yet. ${error.message}` });
  }
}

export const hasBrokenText = () => $("spec-error").hasChildNodes();

function showText() {
  const lines = Object.entries(spec()).map(([key, value]) => `  ${JSON.stringify(key)}: ${spaced(value)}`);
  $("spec-text").value = lines.length ? `{\n${lines.join(",\n")}\n}` : "{}";
  showError($("spec-error"), null);
  refresh();
}

const spaced = (value) => JSON.stringify(value, null, 1).replace(/([[{])\n */g, "$1").replace(/\n *([\]}])/g, "$1").replace(/\n */g, " ");

function curlCommand() {
  const inQuotes = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const lines = [
    `curl ${inQuotes(new URL("v1/jobs", document.baseURI).href)}`,
    hasKey() && '-H "Authorization: Bearer $KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${inQuotes(spaced({ dataset_id: dataset.id, spec: spec() }))}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

// Updates whatever only mirrors the spec.
function refresh() {
  $("curl").textContent = curlCommand();
  for (const mirror of document.querySelectorAll("[data-mirror]")) mirror.update();
}

function mirror(element, update) {
  element.update = () => update(element);
  element.dataset.mirror = "";
  element.update();
  return element;
}

function showForm() {
  const names = dataset.columns.map((column) => column.name);
  const chooseTarget = (target) => {
    store({ ...spec(), target, search: target === undefined ? undefined : spec().search });
    showText();
  };
  const target = select(names, spec().target, chooseTarget, "Nothing: only clean the table");
  const onchange = (event) => set("search", event.target.checked ? { auto: true } : undefined);
  const auto = mirror(h("input", { type: "checkbox", onchange }), (box) => {
    box.checked = Boolean(spec().search?.auto);
    box.disabled = spec().target === undefined;
  });
  target.setAttribute("aria-label", "Column to predict");
  fill(
    $("goal"),
    h("label", { className: "field" }, "Column to predict", target),
    h("label", { className: "switch" }, auto, h("span", {}, h("b", {}, "Choose automatically. "), "Tries many steps and models, and keeps what you set below.")),
  );
  const open = new Set([...$("steps").querySelectorAll("details[open]")].map((each) => each.dataset.key));
  const keys = Object.keys(specFields()).filter((key) => key !== "target");
  const isMain = (key) => ALWAYS_SHOWN.includes(key) || methodsOf(specFields()[key]).length > 0;
  const rows = (shown) => shown.map((key) => stepRow(key, open.has(key)));
  const more = h("details", { "data-key": "", open: open.has("") }, h("summary", {}, "More settings"), rows(keys.filter((key) => !isMain(key))));
  fill($("steps"), h("h3", {}, "Steps, in the order in which they run"), rows(keys.filter(isMain)), more);
}

function stepRow(key, open) {
  const schema = specFields()[key];
  const choice = mirror(h("span"), (element) => {
    element.textContent = brief(spec()[key]);
    element.className = key in spec() ? "chosen" : "soft";
  });
  const body = h("div", { className: "step-body" });
  const build = () => {
    const derived = isObject(spec().derive) ? Object.keys(spec().derive) : [];
    const names = [...dataset.columns.map((column) => column.name), ...derived];
    const control = input(key, schema, spec()[key], (value) => set(key, value), names);
    if (control.matches("input, select")) control.setAttribute("aria-label", words(key));
    fill(body, h("p", { className: "soft" }, withCode(schema.description)), control);
  };
  // Built when it opens, so that it lists the columns that have been derived by then.
  const row = h("details", { className: "step", "data-key": key, open }, h("summary", {}, h("span", {}, words(key)), choice), body);
  row.ontoggle = () => row.open && build();
  return row;
}

function brief(value) {
  if (value === undefined) return "default";
  if (Array.isArray(value)) return value.map(brief).join(", ");
  return isObject(value) ? (value.method ?? value.strategy ?? value.action ?? Object.keys(value).join(", ")) : String(value);
}

// A fix adds to `columns` and `clean`, and replaces any other key.
function withFix(given, fix) {
  const next = { ...given, ...fix };
  if (fix.clean) next.clean = union(given.clean, fix.clean);
  if (fix.columns) {
    next.columns = { ...given.columns };
    for (const [name, options] of Object.entries(fix.columns)) {
      const known = next.columns[name] ?? {};
      next.columns[name] = { ...known, ...options };
      if (options.missing_values) next.columns[name].missing_values = union(known.missing_values, options.missing_values);
    }
  }
  return next;
}

function union(known = [], added) {
  const items = [known].flat();
  return [...items, ...[added].flat().filter((item) => !items.some((each) => isSame(each, item)))];
}

export function fixButton(fix, label = "Apply the fix") {
  if (!fix || !Object.keys(fix).length) return null;
  const button = h("button", { title: spaced(fix), onclick: () => replace(withFix(spec(), fix)) });
  return mirror(button, () => {
    const isApplied = Object.keys(fix).every((key) => isSame(withFix(spec(), fix)[key] ?? null, spec()[key] ?? null));
    button.textContent = isApplied ? "Applied" : label;
    // Not `disabled`, which would take the focus away.
    button.setAttribute("aria-disabled", isApplied);
  });
}

async function loadProfile() {
  const asked = (profile = { target: spec().target, id: dataset.id });
  fill($("findings"));
  const query = { target: asked.target };
  const found = await attempt("profile", "Looking for faults…", () => ask(`v1/datasets/${asked.id}/profile`, { query }));
  if (!found || profile !== asked) return;
  const hasSuggestion = Object.keys(found.suggested_spec).some((key) => key !== "target");
  const reasons = h("details", {}, h("summary", {}, "Suggested steps, and why"), h("ul", {}, found.reasons.map((reason) => h("li", {}, withCode(reason)))));
  fill(
    $("findings"),
    h("h3", {}, "What the table shows"),
    found.findings.length ? noticeList(found.findings, (finding) => fixButton(finding.fix)) : h("p", { className: "soft" }, "No faults were found."),
    hasSuggestion && h("div", { className: "row" }, reasons, fixButton(found.suggested_spec, "Use them")),
  );
}
