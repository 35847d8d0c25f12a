// An input for any field of the schema. Each reports its value, or undefined for the default.

import { fill, h, withCode, words } from "./dom.js";
import { choicesOf, fieldsOf, methodsOf, objectsOf, takesList, variants } from "./schema.js";

const NAMES_A_COLUMN = ["target", "column", "by", "left", "right"];
const NAMES_COLUMNS = ["features", "columns", "key", "score_by"];

export function select(choices, value, onChange, empty = "Default") {
  const known = value === undefined || choices.includes(value) ? choices : [...choices, value];
  const options = known.map((choice, n) => h("option", { value: n, selected: choice === value }, String(choice)));
  const onchange = (event) => onChange(known[event.target.value]);
  return h("select", { onchange }, empty !== null && h("option", { value: "" }, empty), options);
}

function checkboxes(label, names, value, onChange) {
  const chosen = new Set(Array.isArray(value) ? value : []);
  const boxes = names.map((name) => {
    const onchange = (event) => {
      if (event.target.checked) chosen.add(name);
      else chosen.delete(name);
      onChange(chosen.size ? [...chosen] : undefined);
    };
    return h("label", {}, h("input", { type: "checkbox", checked: chosen.has(name), onchange }), name);
  });
  return h("div", { className: "checks", role: "group", "aria-label": label }, boxes);
}

// Numbers, lists and objects are typed as JSON. What is not JSON is sent as text, and the service says what is wrong.
function parsed(text, types) {
  if (!text.trim()) return undefined;
  if (types.every((type) => type === "string")) return text;
  try {
    const value = JSON.parse(text);
    if (Array.isArray(value) || !types.every((type) => type === "array")) return value;
  } catch {
    // It is plain text.
  }
  return types.includes("array") ? text.split(",").map((item) => item.trim()) : text;
}

function textInput(schema, value, onChange) {
  const types = variants(schema).map((each) => each.type);
  const shown = (each) => (typeof each === "string" ? each : (JSON.stringify(each) ?? ""));
  const hasDefault = ["string", "number"].includes(typeof schema.default);
  const oninput = (event) => onChange(parsed(event.target.value, types));
  return h("input", { value: shown(value), placeholder: hasDefault ? shown(schema.default) : "", oninput });
}

function pairsInput(value, onChange) {
  const pairs = Object.entries(value ?? {});
  const list = h("div");
  const report = () => {
    const whole = pairs.filter(([name, text]) => name && text);
    onChange(whole.length ? Object.fromEntries(whole) : undefined);
  };
  const addRow = (pair) => {
    const input = (label, n) => {
      const oninput = (event) => {
        pair[n] = event.target.value;
        report();
      };
      return h("input", { "aria-label": label, placeholder: label, value: pair[n], oninput });
    };
    list.append(h("div", { className: "pair" }, input("Name", 0), "=", input("Formula", 1)));
  };
  const addEmpty = () => addRow(pairs[pairs.push(["", ""]) - 1]);
  pairs.forEach(addRow);
  addEmpty();
  return h("div", {}, list, h("button", { className: "link", onclick: addEmpty }, "Add another"));
}

export function fieldList(fields, value, onChange, columns) {
  const object = { ...value };
  return Object.entries(fields).map(([name, schema]) => {
    const set = (given) => {
      if (given === undefined) delete object[name];
      else object[name] = given;
      onChange({ ...object });
    };
    const control = input(name, schema, object[name], set, columns);
    const isSingle = control.matches("input, select");
    if (isSingle) control.setAttribute("aria-label", words(name));
    const help = h("small", {}, withCode(schema.description));
    return h(isSingle ? "label" : "div", { className: isSingle ? "field" : "field wide" }, words(name), control, help);
  });
}

function ruleInput(label, schema, value, onChange, columns) {
  const parameters = h("div", { className: "fields" });
  const show = (rule) => {
    const hasFields = rule.method && rule.method !== "none";
    fill(parameters, hasFields && fieldList(fieldsOf(schema, rule.method), rule, onChange, columns));
  };
  const choose = (method) => {
    onChange(method && { method });
    show({ method });
  };
  const rule = value && { method: objectsOf(schema)[0].properties.method.default, ...value };
  const method = select(methodsOf(schema), rule?.method, choose);
  method.setAttribute("aria-label", `${label} method`);
  show(rule ?? {});
  return h("div", { className: "rule" }, method, parameters);
}

function rulesInput(label, schema, value, onChange, columns) {
  const rules = [value ?? [undefined]].flat();
  const list = h("div");
  const addRow = (rule, n) => {
    const set = (given) => {
      rules[n] = given;
      const chosen = rules.filter(Boolean);
      onChange(chosen.length > 1 ? chosen : chosen[0]);
    };
    list.append(ruleInput(label, schema, rule, set, columns));
  };
  rules.forEach(addRow);
  const onclick = () => addRow(undefined, rules.push(undefined) - 1);
  return h("div", {}, list, takesList(schema) && h("button", { className: "link", onclick }, "Add another rule"));
}

export function input(name, schema, value, onChange, columns = []) {
  const [first] = variants(schema);
  if (methodsOf(schema).length) return rulesInput(words(name), schema, value, onChange, columns);
  if (first.properties) {
    const set = (object) => onChange(Object.keys(object).length ? object : undefined);
    return h("div", { className: "fields" }, fieldList(fieldsOf(schema), value, set, columns));
  }
  if (first.additionalProperties?.type === "string") return pairsInput(value, onChange);
  if (NAMES_COLUMNS.includes(name) && first.type === "array") return checkboxes(words(name), columns, value, onChange);
  if (NAMES_A_COLUMN.includes(name)) return select(columns, value, onChange, "None");
  if (variants(schema).every((each) => each.type === "boolean")) return select([true, false], value, onChange);
  if (variants(schema).every((each) => choicesOf(each).length)) return select(choicesOf(schema), value, onChange);
  return textInput(schema, value, onChange);
}
