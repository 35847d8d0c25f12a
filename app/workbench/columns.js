// Editing a column's type, role and missing values, from its header or from one list of all columns.

import { openDialog } from "./dialogs.js";
import { button, contains, counted, fill, folded, h, searchBox, soft } from "./dom.js";
import { fieldList, input, pointerTo, select, showAtFields } from "./fields.js";
import { cellText, plainTable } from "./grid.js";
import { choicesOf, columnOptions } from "./schema.js";

const MOST_LISTED = 200;
const TYPES = { datetime: "date" };
const ROLES = { unused: "not used", ignore: "not used" };
const typeText = (type) => TYPES[type] ?? type;
const roleText = (role) => ROLES[role] ?? role;

const optionsOf = (draft, name) => (Object.hasOwn(draft.spec.columns ?? {}, name) ? draft.spec.columns[name] : {});

const previewOf = (draft, name) => draft.preview?.columns.find((column) => column.name === name);

function setOptions(draft, name, options) {
  const own = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  const all = Object.entries({ ...draft.spec.columns, [name]: own }).filter(([, each]) => Object.keys(each).length);
  draft.set({ columns: all.length ? Object.fromEntries(all) : undefined });
}

function roleOf(draft, name) {
  if (name === draft.spec.target) return "target";
  const role = optionsOf(draft, name).role ?? previewOf(draft, name)?.role;
  // The last preview that succeeded may be of an earlier target.
  return role === "target" ? undefined : role;
}

// The form has no place for the settings of a column that the table lacks, so this button removes them.
export function absentColumnsButton(draft) {
  const known = new Set(draft.columns());
  const absent = Object.keys(draft.spec.columns ?? {}).filter((name) => !known.has(name));
  return absent.length > 0 && button(`Remove the settings of ${counted(absent.length, "absent column")}`, () => absent.forEach((name) => setOptions(draft, name, {})));
}

export function columnHeading(draft, column) {
  const caption = h("small");
  const heading = h("button", { type: "button", className: "column", title: "Edit this column", onclick: () => editColumn(draft, column) }, h("span", {}, column.name), caption);
  draft.watch("change preview", () => {
    const role = roleOf(draft, column.name) ?? "feature";
    const { type, missing } = previewOf(draft, column.name) ?? column;
    const facts = [typeText(optionsOf(draft, column.name).type ?? type), column.unit?.replace("^2", "²").replace("^3", "³"), missing && `${missing.toLocaleString("en")} missing`];
    fill(caption, role !== "feature" && h("b", { className: `role ${role}` }, roleText(role)), facts.filter(Boolean).join(" · "));
  });
  return heading;
}

function editColumn(draft, { name }) {
  const pointer = pointerTo("/spec/columns", name);
  const fields = fieldList(columnOptions(), { value: optionsOf(draft, name), onChange: (options) => setOptions(draft, name, options), pointer });
  const summary = soft();
  const content = h("div", { "data-pointer": pointer }, summary, fields);
  const dialog = openDialog(name, content, { className: "wide" });
  const update = () => {
    const column = previewOf(draft, name);
    const reason = column?.reason && ` It is not a feature, like other columns where ${column.reason}.`;
    fill(summary, column && `Read as ${typeText(column.type)}, with ${counted(column.missing, "missing value")}: ${column.examples.map((value) => cellText(value)).join(", ")}…`, reason);
    showAtFields(dialog, draft.error?.errors ?? [], draft);
  };
  draft.watch("preview", update);
  dialog.addEventListener("close", () => {
    draft.removeEventListener("preview", update);
    draft.dispatchEvent(new Event("columns"));
  });
}

function listRow(draft, column, mirrors) {
  const { name } = column;
  const set = (changes) => setOptions(draft, name, { ...optionsOf(draft, name), ...changes });
  const options = optionsOf(draft, name);
  const roles = choicesOf(columnOptions().role);
  const role = select(`Role of ${name}`, roles, options.role, (chosen) => set({ role: chosen }), "Automatic", roleText);
  const use = h("input", { type: "checkbox", onchange: () => set({ role: use.checked ? "feature" : "ignore" }) });
  mirrors.push(() => {
    const current = roleOf(draft, name);
    use.checked = ["feature", "target", undefined].includes(current);
    use.disabled = role.disabled = current === "target";
    role.selectedIndex = roles.indexOf(optionsOf(draft, name).role) + 1;
    if (!role.selectedIndex && current) role.options[0].text = `Automatic (${roleText(current)})`;
  });
  const types = choicesOf(columnOptions().type);
  const missing = { label: `Missing values of ${name}`, schema: columnOptions().missing_values, value: options.missing_values };
  return [
    h("label", { className: "switch" }, use, h("span", {}, h("span", { className: "unseen" }, "Use "), name)),
    select(`Type of ${name}`, types, options.type, (type) => set({ type }), `As read (${typeText(column.type)})`, typeText),
    role,
    input({ ...missing, onChange: (values) => set({ missing_values: values }) }),
  ];
}

export function columnList(draft) {
  const { columns } = draft.dataset;
  const list = h("div", { className: "column-list" });
  const search = searchBox("Search the columns", () => showList());
  let mirrors = [];
  const showList = () => {
    if (!fold.open) return;
    mirrors = [];
    const found = columns.filter((column) => contains(column.name, search.value));
    const rows = found.slice(0, MOST_LISTED).map((column) => listRow(draft, column, mirrors));
    const rest = found.length > MOST_LISTED && soft(`Search to find the other ${counted(found.length - MOST_LISTED, "column")}.`);
    fill(list, found.length ? plainTable("Columns", ["Use", "Type", "Role", "Also treat as missing"], rows) : soft("No column has that in its name."), rest);
    mirrors.forEach((update) => update());
  };
  const fold = folded(`All ${counted(columns.length, "column")}: types, roles and missing values`, () => [search, list]);
  fold.addEventListener("toggle", showList);
  draft.watch("change preview", () => mirrors.forEach((update) => update()));
  draft.watch("replace columns", showList);
  return fold;
}
