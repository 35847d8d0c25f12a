// The form for a spec's steps. It is built from the schema, so a new step appears in it by itself.

import { counted, fill, h, soft } from "./dom.js";
import { duplicatesButton } from "./duplicates.js";
import { helpText, input } from "./fields.js";
import { cellText } from "./grid.js";
import { sentence } from "./messages.js";
import { settingTitle, specFields } from "./schema.js";
import { brief } from "./wording.js";

const CLEANING = ["clean", "derive", "duplicates", "expect", "outliers", "impute"];
const MODELLING = ["split", "model", "costs", "threshold", "positive_label", "score_by"];
const SET_ELSEWHERE = ["target", "columns"];

export function stepGroups(draft) {
  const keys = Object.keys(specFields());
  const others = keys.filter((key) => ![...CLEANING, ...MODELLING, ...SET_ELSEWHERE].includes(key));
  const groups = [["Cleaning steps", CLEANING], ["Model and scoring", MODELLING], ["More settings", others]];
  return h("div", { className: "groups" }, groups.map(([title, own]) => group(draft, title, own.filter((key) => keys.includes(key)))));
}

function group(draft, title, keys) {
  const chosen = h("span", { className: "chosen" });
  const isSet = (key) => key in draft.spec && !(key === "search" && draft.spec.search.auto);
  draft.watch("change", () => fill(chosen, keys.filter(isSet).map(settingTitle).join(", ")));
  return h("details", { className: "group" }, summary(title, chosen), h("div", { className: "fold-body" }, keys.map((key) => step(draft, key))));
}

// The style sheet shows the flag only while there is an error inside the fold.
const summary = (title, chosen) => h("summary", {}, h("span", {}, title), chosen, h("span", { className: "flag" }, "Needs a correction"));

function step(draft, key) {
  const schema = specFields()[key];
  const pointer = `/spec/${key}`;
  const chosen = h("span");
  const control = h("div");
  let shown = Symbol();
  const onChange = (value) => draft.set({ [key]: (shown = value) });
  draft.watch("change", () => {
    Object.assign(chosen, { textContent: brief(draft.spec[key]), className: key in draft.spec ? "chosen" : "soft" });
    // The inputs are built again only after a change from elsewhere, so that typing keeps the focus.
    if (shown === draft.spec[key]) return;
    shown = draft.spec[key];
    fill(control, input({ label: settingTitle(key), schema, value: shown, onChange, pointer, columns: draft.columns }));
  });
  const extra = { derive: formulaResults, expect: expectationResults, duplicates: duplicatesButton, costs: positiveLabel, threshold: positiveLabel }[key]?.(draft);
  const body = h("div", { className: "step-body", "data-pointer": pointer }, soft(helpText(schema)), control, extra);
  return h("details", { className: "step" }, summary(settingTitle(key), chosen), body);
}

function results(draft, lines) {
  const element = h("ul", { className: "results" });
  draft.watch("preview", () => fill(element, draft.preview && !draft.error && lines(draft.preview)));
  return element;
}

function positiveLabel(draft) {
  const element = soft();
  draft.watch("change preview", () => {
    // While the costs are half filled in there is no new preview, and the last one may be of another target.
    const isOfTarget = draft.preview?.columns.some(({ name, role }) => role === "target" && name === draft.spec.target);
    const label = draft.spec.positive_label ?? (isOfTarget ? draft.preview.positive_label : null);
    fill(element, label !== null && ["The positive label is ", h("b", {}, `“${label}”`), `. A false positive predicts “${label}” wrongly, and a false negative misses a row that is “${label}”.`]);
  });
  return element;
}

function formulaResults(draft) {
  const line = ({ name, examples, missing }) => {
    const values = examples.map((value) => cellText(value, 4)).join(", ");
    return h("li", { className: "passed" }, h("b", {}, name), ` starts with ${values}.`, missing > 0 && ` It is missing in ${counted(missing, "row")}.`);
  };
  return results(draft, ({ columns }) => columns.filter(({ name }) => Object.hasOwn(draft.spec.derive ?? {}, name)).map(line));
}

function expectationResults(draft) {
  const line = ({ passed, message }) => h("li", { className: passed ? "passed" : "failed" }, sentence(message, draft));
  return results(draft, ({ expectations }) => expectations.map(line));
}
