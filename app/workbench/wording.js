// Settings in the form's words, and how two specs differ.

import { counted, words } from "./dom.js";
import { isObject, isSetting, settingTitle, specFields } from "./schema.js";

const MOST_RULES = 3; // a longer list of rules is summarised
const METHODS = { yeo_johnson: "Yeo-Johnson", box_cox: "Box-Cox" };

export const methodText = (method) => METHODS[method] ?? String(method).replaceAll("_", " ");

function inFull(value) {
  if (value === undefined) return "default";
  if (value === null) return "none";
  if (Array.isArray(value)) return value.map(inFull).join(value.some(isObject) ? "; " : ", ");
  if (!isObject(value)) return value === true ? "yes" : value === false ? "no" : String(value);
  const { method, ...settings } = value;
  const listed = Object.entries(settings).filter(([, each]) => each !== undefined).map(([key, each]) => `${isSetting(key) ? key.replaceAll("_", " ") : key}: ${inFull(each)}`).join(", ");
  if (!method) return listed;
  return listed ? `${methodText(method)} (${listed})` : methodText(method);
}

// A setting's value. Of many rules, it names those that `other` lacks if they are few, and otherwise counts them.
export function brief(value, other) {
  if (!Array.isArray(value) || value.length <= MOST_RULES || !value.every((rule) => rule?.method)) return inFull(value);
  const shared = new Set([other ?? []].flat().map(inFull));
  const own = value.filter((rule) => !shared.has(inFull(rule)));
  const rules = counted(value.length, "rule");
  if (own.length <= MOST_RULES) return own.length ? `${rules}, among them ${inFull(own)}` : rules;
  const methods = value.map((rule) => rule.method);
  const counts = [...new Set(methods)].map((method) => `${methods.filter((each) => each === method).length} ${methodText(method)}`);
  return `${rules} (${counts.join(", ")})`;
}

function settingName(path, key) {
  if (!path.length) return settingTitle(key);
  // Column names are shown as they are.
  return path.length === 1 && ["columns", "derive"].includes(path[0]) ? key : words(key);
}

export const settingPath = (keys) => keys.map((key, n) => settingName(keys.slice(0, n), key)).join(" › ");

// Lists [setting, one value, the other] for each setting in which two specs differ.
export function differences(one, other, path = []) {
  const keys = [...new Set([...Object.keys(one ?? {}), ...Object.keys(other ?? {})])];
  return keys.flatMap((key) => {
    const [from, to] = [one?.[key], other?.[key]];
    const areGroups = [from, to].every((value) => value === undefined || isObject(value)) && from?.method === to?.method;
    if (areGroups) return differences(from, to, [...path, key]);
    return inFull(from) === inFull(to) ? [] : [[settingPath([...path, key]), brief(from, to), brief(to, from)]];
  });
}

// A piece of a spec that the service wrote as JSON, with or without its braces, as the form has it. Null for other text.
export function settingsInWords(text) {
  let settings;
  try {
    settings = JSON.parse(text.startsWith("{") ? text : `{${text}}`);
  } catch {
    return null;
  }
  if (!Object.keys(settings).every((key) => Object.hasOwn(specFields(), key))) return null;
  return differences({}, settings).map(([setting, , value]) => `${setting}: ${value}`).join("; ") || null;
}
