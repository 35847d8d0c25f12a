// An input for any field of the schema. Each reports its value, or undefined for the default.
//
// A `field` has the `schema`, the `value`, `onChange`, a `label`, its JSON `pointer` for errors, and `columns`, which
// returns the names that a column picker offers.

import { button, contains, fill, folded, h, rowAction, searchBox, words } from "./dom.js";
import { sentence } from "./messages.js";
import { choicesOf, fieldsOf, isObject, methodsOf, objectsOf, offersNull, specFields, takesList, variants } from "./schema.js";

const MOST_CHECKBOXES = 200;
const IS_UNFINISHED = /^(Field required|This key is required)|\bneeds (a )?['`]/;

export const pointerTo = (parent, key) => `${parent}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;

const withoutUndefined = (object) => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));

const choiceText = (choice) => ({ true: "Yes", false: "No", null: "None" })[typeof choice === "string" ? "" : choice] ?? String(choice);

export function select(label, choices, value, onChange, empty = "Default", text = choiceText) {
  const known = value === undefined || choices.includes(value) ? choices : [...choices, value];
  const options = known.map((choice, n) => h("option", { value: n, selected: choice === value }, text(choice)));
  const onchange = (event) => onChange(known[event.target.value]);
  return h("select", { "aria-label": label, onchange }, empty !== null && h("option", { value: "" }, empty), options);
}

// A field's description, without the methods that it applies to and without examples in JSON.
export const helpText = ({ description = "" }) =>
  sentence(description.replace(/^(`\w+`,? ?(and )?)+: (.)/, (...groups) => groups[3].toUpperCase()).replace(/,? such as `[[{].*?`/, ""));

function columnsInput({ label, value, onChange, columns }) {
  const chosen = new Set(Array.isArray(value) ? value : []);
  const summary = h("span");
  const describe = () => fill(summary, h("span", { className: "unseen" }, `${label}: `), chosen.size ? [...chosen].join(", ") : "Choose…");
  const checkbox = (name) => {
    const onchange = (event) => {
      if (event.target.checked) chosen.add(name);
      else chosen.delete(name);
      describe();
      onChange(chosen.size ? [...chosen] : undefined);
    };
    return h("label", {}, h("input", { type: "checkbox", checked: chosen.has(name), onchange }), name);
  };
  const list = h("div", { className: "checks", role: "group", "aria-label": label });
  const search = searchBox("Find a column", () => showMatches());
  const showMatches = () => {
    const names = [...new Set([...columns(), ...chosen])].filter((name) => contains(name, search.value));
    fill(list, names.slice(0, MOST_CHECKBOXES).map(checkbox));
  };
  describe();
  const picker = folded(summary, () => [search, list], { className: "picker" });
  picker.addEventListener("toggle", showMatches);
  return picker;
}

// The options are listed again on focus, since formulas may have added columns meanwhile.
function columnInput({ label, value, onChange, columns }, empty = "None") {
  const element = h("select", { "aria-label": label, onchange: () => onChange((value = element.value || undefined)) });
  element.onfocus = () => {
    const names = [...new Set([...columns(), ...(value ? [value] : [])])];
    if (element.length === names.length + 1 && names.every((name, n) => element.options[n + 1].value === name)) return;
    fill(element, h("option", { value: "" }, empty), names.map((name) => h("option", { value: name, selected: name === value }, name)));
  };
  element.onfocus();
  return element;
}

function formulaInput({ label, value, onChange, columns }) {
  const input = h("input", { className: "formula", "aria-label": label, placeholder: "price / area", spellcheck: false, value: value ?? "" });
  // A spreadsheet's formulas start with =, which the service's do not.
  input.oninput = () => onChange(input.value.replace(/^\s*=/, "").trim() || undefined);
  const insert = (text) => {
    input.setRangeText(text, input.selectionStart, input.selectionEnd, "end");
    input.oninput();
    picker.open = false;
    input.focus();
  };
  const asReference = (name) => (/^[\p{L}_][\p{L}\d_]*$/u.test(name) ? name : `\`${name}\``);
  const list = h("div", { className: "choices" });
  const search = searchBox("Find a column or a function", () => showMatches());
  const showMatches = () => {
    const matching = (names) => names.filter((name) => contains(name, search.value)).slice(0, MOST_CHECKBOXES);
    const functions = matching(specFields().derive["x-functions"]).map((name) => button(`${name}()`, () => insert(`${name}(`), "function"));
    fill(list, matching(columns()).map((name) => button(name, () => insert(asReference(name)))), functions);
  };
  const picker = folded("Insert a column or a function", () => [search, list], { className: "fold insert" });
  picker.addEventListener("toggle", showMatches);
  return h("div", {}, input, picker);
}

// What cannot be understood is sent as text, and the service says what is wrong with it.
function scalar(text, schema) {
  const kinds = variants(schema);
  const trimmed = text.trim();
  const numeric = kinds.find((each) => ["number", "integer"].includes(each.type));
  if (!trimmed) return undefined;
  if (offersNull(schema) && trimmed.toLowerCase() === "none") return null;
  if (!numeric) return text;
  // A label such as 007 is not the number 7.
  const takesAnyText = kinds.some((each) => each.type === "string" && !each.enum);
  if (takesAnyText) return String(Number(trimmed)) === trimmed ? Number(trimmed) : text;
  const isShare = (numeric.maximum ?? numeric.exclusiveMaximum) <= 1 && trimmed.endsWith("%");
  // A comma before three digits could be either mark, so it is left for the service to refuse.
  const digits = (isShare ? trimmed.slice(0, -1) : trimmed).replace(/^(-?\d+),(\d{1,2})\s*$/, "$1.$2");
  return digits.trim() && Number.isFinite(Number(digits)) ? Number(digits) / (isShare ? 100 : 1) : trimmed;
}

function textInput({ label, schema, value, onChange, placeholder }) {
  const shown = (each) => (each === null ? (offersNull(schema) ? "none" : "") : isObject(each) ? JSON.stringify(each) : String(each ?? ""));
  const hasDefault = ["string", "number"].includes(typeof schema.default);
  const oninput = (event) => onChange(scalar(event.target.value, schema));
  return h("input", { "aria-label": label, value: shown(value), placeholder: placeholder ?? (hasDefault ? shown(schema.default) : ""), oninput });
}

function linesInput({ label, schema, value, onChange }) {
  const { items } = variants(schema).find((each) => each.type === "array");
  // A grid's values have no declared type.
  const itemSchema = Object.keys(items ?? {}).length ? items : { anyOf: [{ type: "number" }, { type: "string" }] };
  const oninput = (event) => {
    const values = event.target.value.split("\n").map((line) => scalar(line, itemSchema)).filter((each) => each !== undefined);
    onChange(values.length ? values : undefined);
  };
  return h("textarea", { "aria-label": label, placeholder: "One on each line", rows: 1, value: [value ?? []].flat().join("\n"), oninput });
}

// A list of rows that can be added and removed. `build(item, onChange, position)` makes the inputs of one row.
function rowsInput({ items, noun, newItem, build, onChange }) {
  const list = h("div");
  const showRows = () => {
    const rows = items.map((item, n) => {
      const update = (changed) => onChange((items = items.with(n, changed)));
      const remove = () => {
        onChange((items = items.toSpliced(n, 1)));
        showRows();
        add.focus();
      };
      return h("div", { className: "item" }, build(item, update, n), rowAction("Remove", `${noun} ${n + 1}`, remove));
    });
    fill(list, rows);
  };
  const add = button(`Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`, () => {
    onChange((items = [...items, newItem()]));
    showRows();
    list.lastChild.querySelector("input, select")?.focus();
  });
  showRows();
  return h("div", {}, list, add);
}

function pairsInput(field, { additionalProperties: valueSchema, propertyNames: keySchema }) {
  const isFormula = valueSchema["x-holds"] === "formula";
  // In a mapping, an empty value stands for a missing one.
  const isMapping = Boolean(valueSchema.anyOf?.some((each) => each.type === "null"));
  const [noun, keyLabel, valueLabel] = isFormula ? ["formula", "New column", "Formula"] : isMapping ? ["mapping", "From", "To"] : ["setting", "Name", "Value"];
  const onChange = (pairs) => {
    const complete = pairs.filter(([key, value]) => key && (value !== undefined || isMapping)).map(([key, value]) => [key, value ?? null]);
    field.onChange(complete.length ? Object.fromEntries(complete) : undefined);
  };
  const build = (pair, update) => {
    const set = (position) => (given) => {
      update((pair = pair.with(position, given)));
      row.dataset.pointer = pointerTo(field.pointer, pair[0]);
    };
    const key = input({ ...field, label: keyLabel, placeholder: keyLabel, schema: { type: "string", ...keySchema }, value: pair[0], onChange: set(0) });
    const value = input({ ...field, label: valueLabel, placeholder: isMapping ? "Empty for missing" : "", schema: valueSchema, value: pair[1], onChange: set(1) });
    const row = h("div", { className: "pair", "data-pointer": pointerTo(field.pointer, pair[0]) }, key, h("span", { "aria-hidden": true }, isMapping ? "→" : "="), value);
    return row;
  };
  return rowsInput({ items: Object.entries(isObject(field.value) ? field.value : {}), noun, newItem: () => [undefined, undefined], build, onChange });
}

// One labelled input for each of an object's fields.
export function fieldList(fields, { value, onChange, pointer = "", columns }) {
  let object = isObject(value) ? value : {};
  const labelled = Object.entries(fields).map(([name, schema]) => {
    const set = (given) => onChange((object = withoutUndefined({ ...object, [name]: given })));
    const own = pointerTo(pointer, name);
    const control = input({ label: words(name), schema, value: object[name], onChange: set, pointer: own, columns });
    const isPlain = control.matches("input, select, textarea");
    const className = isPlain || control.matches(".picker") ? "field" : "field wide";
    return h(isPlain ? "label" : "div", { className, "data-pointer": own }, words(name), control, h("small", {}, helpText(schema)));
  });
  return h("div", { className: "fields" }, labelled);
}

function ruleInput({ label, schema, value, onChange, pointer, columns }, empty) {
  let rule = isObject(value) ? { method: objectsOf(schema)[0].properties.method.default, ...value } : {};
  const parameters = h("div");
  const update = (changed) => onChange((rule = changed).method ? rule : undefined);
  const showParameters = () => fill(parameters, rule.method && fieldList(fieldsOf(schema, rule.method), { value: rule, onChange: update, pointer, columns }));
  // Settings that the new method also has are kept, above all the rule's columns. They come back if a method without
  // them was only passed on the way, as with the arrow keys.
  let remembered = {};
  const choose = (method) => {
    remembered = { ...withoutKeys(remembered, fieldsOf(schema, rule.method)), ...rule };
    const kept = Object.entries(remembered).filter(([name, given]) => suits(fieldsOf(schema, method)[name], given));
    update(method ? { method, ...Object.fromEntries(kept) } : {});
    showParameters();
  };
  showParameters();
  // Only a step's methods share one description. Each model has its own schema.
  const description = objectsOf(schema).length === 1 && objectsOf(schema)[0].properties.method.description;
  const help = h("small", {}, description && description.includes("`") && sentence(description));
  return h("div", { className: "rule", "data-pointer": pointer }, select(`${label} method`, methodsOf(schema), rule.method, choose, empty), help, parameters);
}

const withoutKeys = (object, keys) => Object.fromEntries(Object.entries(object).filter(([name]) => !(name in keys)));

const suits = (schema, value) => Boolean(schema) && (!variants(schema).every((each) => each.enum) || choicesOf(schema).includes(value));

function rulesInput(field) {
  const firstMethod = methodsOf(field.schema).find((method) => method !== "none");
  const build = (rule, onChange, n) => ruleInput({ ...field, value: rule, onChange, pointer: pointerTo(field.pointer, n) }, null);
  const onChange = (rules) => field.onChange(rules.length ? rules : undefined);
  return rowsInput({ items: [field.value ?? []].flat(), noun: "rule", newItem: () => ({ method: firstMethod }), build, onChange });
}

function objectInput(field) {
  const onChange = (object) => field.onChange(Object.keys(object).length ? object : undefined);
  const fields = fieldList(fieldsOf(field.schema), { ...field, onChange });
  const others = [...choicesOf(field.schema), ...(offersNull(field.schema) ? [null] : [])];
  if (!others.length) return fields;
  // The field is either an object or one of a few words.
  const custom = "set below";
  fields.hidden = !isObject(field.value);
  const choose = (choice) => {
    fields.hidden = choice !== custom;
    if (fields.hidden) field.onChange(choice);
  };
  return h("div", {}, select(field.label, [...others, custom], fields.hidden ? field.value : custom, choose), fields);
}

function objectsInput(field, schema) {
  const build = (value, onChange, n) => fieldList(fieldsOf(schema), { ...field, value, onChange, pointer: pointerTo(field.pointer, n) });
  const onChange = (items) => field.onChange(items.length ? items : undefined);
  return rowsInput({ items: Array.isArray(field.value) ? field.value : [], noun: "item", newItem: () => ({}), build, onChange });
}

export function input(field) {
  const { label, schema, value, onChange } = field;
  const kinds = variants(schema);
  const [first] = kinds;
  if (methodsOf(schema).length) return takesList(schema) ? rulesInput(field) : ruleInput(field, "Default");
  if (objectsOf(schema).length) return objectInput(field);
  if (isObject(first.additionalProperties)) return pairsInput(field, first);
  if (first["x-holds"] === "column") return columnInput(field);
  if (first["x-holds"] === "formula") return formulaInput(field);
  if (first.items?.["x-holds"] === "column") return columnsInput(field);
  if (first.type === "array") return objectsOf(first.items ?? {}).length ? objectsInput(field, first.items) : linesInput(field);
  if (kinds.every((each) => each.type === "boolean")) return select(label, [true, false], value, onChange);
  if (kinds.every((each) => choicesOf(each).length)) return select(label, choicesOf(schema), value, onChange);
  return textInput(field);
}

// Shows each error under the input that its pointer names, or the nearest one above it. Returns those that have none.
// A setting that is only unfinished gets a calm prompt, until a run is refused for it.
export function showAtFields(root, errors, draft) {
  root.querySelectorAll(".field-error").forEach((element) => element.remove());
  root.querySelectorAll("[aria-invalid]").forEach((element) => element.removeAttribute("aria-invalid"));
  const places = [...root.querySelectorAll("[data-pointer]")];
  return errors.filter(({ pointer, message }) => {
    const around = places.filter((place) => `${pointer}/`.startsWith(`${place.dataset.pointer}/`));
    const place = around.sort((one, other) => one.dataset.pointer.length - other.dataset.pointer.length).pop();
    if (!place) return true;
    const isPrompt = !draft.refusal && IS_UNFINISHED.test(message);
    const error = h("span", { className: isPrompt ? "field-error prompt" : "field-error", role: isPrompt ? "status" : "alert" }, sentence(message, draft));
    const control = place.querySelector(".formula") ?? place.querySelector("input, select, textarea");
    if (!isPrompt && place.matches(".field:not(.wide), .pair, .field:has(> div > .formula)")) control?.setAttribute("aria-invalid", true);
    if (place.matches("label.field") || control?.ariaInvalid && control.matches(".formula")) control.after(error);
    // A rule can be taller than the window, so its error goes at its top.
    else if (place.matches(".rule")) control.after(error);
    else place.append(error);
    return false;
  });
}
