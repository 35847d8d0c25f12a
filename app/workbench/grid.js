// Tables of rows, and paging through them.

import { button, h } from "./dom.js";

const MOST_COLUMNS = 300;

// A row's number in the spreadsheet. `row_numbers` lists where the numbering jumps, as after a title or an empty row.
export function rowNumber(dataset, position) {
  const [start, first] = dataset?.read.row_numbers?.findLast(([from]) => from <= position) ?? [0, 1];
  return first + position - start;
}

export function cellText(value, digits = 8) {
  if (value === null) return "–";
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(digits)));
  return String(value).replace(/^(\d{4}-\d\d-\d\d)T00:00:00$/, "$1");
}

export function scrolling(label, table) {
  return h("div", { className: "scroll", tabIndex: 0, role: "region", "aria-label": label }, table);
}

// Each row has `number` and `values`, and may have a `className` and a `note` for the first cell.
// `heading` and `cell` can replace the content of a header and of a cell.
export function grid(label, columns, rows, { heading, cell, digits } = {}) {
  const shown = columns.slice(0, MOST_COLUMNS);
  const aligned = shown.map((_, n) => (rows.some((row) => typeof row.values[n] === "number") ? "num" : ""));
  const head = shown.map((name, n) => h("th", { className: aligned[n], scope: "col" }, heading?.(name, n) ?? name));
  const plain = (value, n) => h("td", { className: `${aligned[n]} ${value === null ? "soft" : ""}` }, cellText(value, digits));
  const body = rows.map((row) => {
    const cells = shown.map((name, n) => cell?.(row, name, n, plain(row.values[n], n)) ?? plain(row.values[n], n));
    return h("tr", { className: row.className }, h("th", { scope: "row" }, String(row.number), row.note), cells);
  });
  const table = h("table", { className: "grid" }, h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Row"), head)), h("tbody", {}, body));
  const cut = columns.length > shown.length && h("small", {}, `The first ${shown.length} of ${columns.length.toLocaleString("en")} columns are shown.`);
  return [scrolling(label, table), cut];
}

export function plainTable(label, headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text || h("span", { className: "unseen" }, "Actions")));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, n) => h("td", { "data-label": headings[n] }, cell))));
  return h("table", { className: "list", "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

// The controls stay in the page from one page of rows to the next, so that they keep the keyboard's focus.
export function pager(size, noun, onPage) {
  let [offset, total] = [0, 0];
  const turn = (to) => to >= 0 && to < total && onPage(to);
  const previous = button("Previous", () => turn(offset - size));
  const next = button("Next", () => turn(offset + size));
  const page = h("input", { type: "number", min: 1, "aria-label": `Page of ${noun}s` });
  page.onchange = () => turn(size * (Math.min(Math.max(Math.round(page.value), 1), page.max) - 1));
  const range = h("span", { className: "soft", role: "status" });
  const element = h("div", { className: "pager", hidden: true }, range, previous, page, next);
  element.update = (shownOffset, shownTotal) => {
    [offset, total] = [shownOffset, shownTotal];
    const [first, last, all] = [offset + 1, Math.min(offset + size, total), total].map((count) => count.toLocaleString("en"));
    range.textContent = `${first}–${last} of ${all} ${noun}s`;
    Object.assign(page, { max: Math.ceil(total / size), value: Math.floor(offset / size) + 1 });
    previous.ariaDisabled = offset === 0;
    next.ariaDisabled = offset + size >= total;
    element.hidden = total <= size && offset === 0;
  };
  return element;
}
