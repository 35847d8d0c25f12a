// Building the page. Text is only ever added as text nodes, so users' cells and names cannot become markup.

export const $ = (id) => document.getElementById(id);

export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === ""));
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const words = (key) => key.charAt(0).toUpperCase() + key.slice(1).replaceAll("_", " ");

export function number(value, digits = 4) {
  if (value === null || value === undefined) return "–";
  const isWhole = Math.abs(value) >= 10 ** digits;
  return value.toLocaleString("en", isWhole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

// Messages mark names with backticks.
export const withCode = (text = "") => text.split("`").map((piece, n) => (n % 2 ? h("code", {}, piece) : piece));

const placeOf = ({ pointer }) => pointer.startsWith("/spec/") && h("b", {}, `${words(pointer.slice(6).replaceAll("/", " › "))}: `);

export function showError(element, error) {
  const faults = error?.errors?.length > 1 ? error.errors : [];
  const list = h("ul", {}, faults.map((fault) => h("li", {}, placeOf(fault), withCode(fault.message))));
  fill(element, error && h("div", { className: "error" }, faults.length ? list : withCode(error.detail ?? error.message)));
}

// Runs a part of the page's work, with a status while it lasts and its error in its own place.
export async function attempt(part, status, work) {
  showError($(`${part}-error`), null);
  const line = $(`${part}-status`);
  if (line) line.textContent = status;
  try {
    return await work();
  } catch (error) {
    showError($(`${part}-error`), error);
  } finally {
    if (line) line.textContent = "";
  }
}

export function noticeRow(tag, message, action) {
  return h("div", { className: `notice ${tag}` }, h("span", { className: "tag" }, tag), h("div", {}, withCode(message)), action);
}

// Notes are folded away, so that what needs attention stands alone.
export function noticeList(notices, actionFor = () => null) {
  const row = (notice) => noticeRow(notice.severity, notice.message, actionFor(notice));
  const urgent = notices.filter((notice) => notice.severity !== "info").slice(0, 5);
  const others = notices.filter((notice) => !urgent.includes(notice));
  return [urgent.map(row), others.length && h("details", {}, h("summary", {}, counted(others.length, "note")), others.map(row))];
}

function cell(value, className, digits) {
  if (value === null) return h("td", { className: `${className} soft` }, "–");
  if (typeof value !== "number") return h("td", {}, value.replace(/T00:00:00$/, ""));
  return h("td", { className: "num" }, Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(digits))));
}

export function rowsTable(label, columns, rows, { captions = [], digits = 8 } = {}) {
  const classes = columns.map((_, n) => (rows.some((row) => typeof row[n] === "number") ? "num" : ""));
  const head = columns.map((name, n) => h("th", { className: classes[n], scope: "col" }, name, captions[n] && h("small", {}, captions[n])));
  const body = rows.map((row) => h("tr", {}, row.map((value, n) => cell(value, classes[n], digits))));
  const table = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { className: "scroll", tabIndex: 0, role: "region", "aria-label": label }, table);
}

export function onFile(zone, input, take) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = ""; // or the same file could not be chosen again
    if (file) take(file);
  };
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    if (event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
  };
}
