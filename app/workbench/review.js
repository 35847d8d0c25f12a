// The cleaned table, with each changed cell's earlier value and the step that changed it.

import { note } from "./address.js";
import { ask, pathTo } from "./api.js";
import { button, counted, fill, h, soft } from "./dom.js";
import { select } from "./fields.js";
import { cellText, grid, pager, rowNumber } from "./grid.js";
import { load } from "./messages.js";
import { downloads } from "./run.js";

const PAGE_SIZE = 25;
const FILTERS = { all: "All rows", changed: "Changed", removed: "Removed" };
const STEPS = { read: "on reading", columns: "on reading", clean: "repaired", impute: "imputed", outliers: "outlier", duplicates: "duplicate", target: "no target", split: "no time" };
const stepText = (step) => STEPS[step] ?? step;

function changedCell(row, name, _, plain) {
  const changes = row.changes.filter((change) => change.column === name);
  if (!changes.length) return plain;
  const earlier = changes[0].before === null ? "empty" : cellText(changes[0].before);
  const steps = [...new Set(changes.map((change) => stepText(change.step)))].join(", then ");
  return h("td", { className: `${plain.className} changed` }, h("mark", {}, plain.textContent), h("small", {}, `was ${earlier} · ${steps}`));
}

export async function review(job, dataset, place) {
  const choice = { rows: Object.hasOwn(FILTERS, place.rows) ? place.rows : "all", column: place.column, offset: Number(place.offset) || 0 };
  const table = h("div");
  const summary = h("p");
  const columnFilter = h("span");
  const filters = Object.keys(FILTERS).map((rows) => Object.assign(button(FILTERS[rows], () => show({ rows, offset: 0 })), { value: rows }));

  function showCounts(page) {
    for (const filter of filters) {
      filter.textContent = `${FILTERS[filter.value]} (${page.counts[filter.value].toLocaleString("en")})`;
      filter.ariaPressed = filter.value === choice.rows;
    }
    const cells = Object.values(page.changed_cells).reduce((sum, count) => sum + count, 0);
    const names = Object.keys(page.changed_cells);
    const changed = cells ? `${counted(cells, "cell")} changed in ${counted(names.length, "column")}` : "No cell changed";
    fill(summary, `${changed}, and ${page.counts.removed ? counted(page.counts.removed, "row") : "no row"} ${page.counts.removed > 1 ? "were" : "was"} removed.`);
    if (names.length < 2 || columnFilter.hasChildNodes()) return;
    const choose = (column) => show({ column, rows: "changed", offset: 0 });
    fill(columnFilter, select("Changes in", names, choice.column, choose, "Changes in any column", (name) => `${name} (${page.changed_cells[name].toLocaleString("en")})`));
  }

  function show(changes) {
    Object.assign(choice, changes);
    if (table.isConnected) note(choice);
    return load(table, "Loading the rows…", async () => {
      const page = await ask(pathTo("jobs", job.id, "review"), { query: { ...choice, limit: PAGE_SIZE } });
      showCounts(page);
      pages.update(choice.offset, page.total);
      if (!page.rows.length) return soft(`No rows were ${choice.rows === "all" ? "found" : choice.rows}.`);
      const rows = page.rows.map((row) => ({
        ...row,
        number: rowNumber(dataset, row.row),
        className: row.removed_by ? "removed" : undefined,
        note: row.removed_by && h("small", {}, `removed · ${stepText(row.removed_by)}`),
      }));
      return grid("The cleaned table", page.columns, rows, { cell: changedCell });
    });
  }

  const pages = pager(PAGE_SIZE, "row", (offset) => show({ offset }));
  await show({});
  const file = (label, query) => [label, pathTo("jobs", job.id, "data"), { query: { stage: "cleaned", ...query } }];
  const save = downloads(file("Download for Excel", { format: "xlsx" }), file("Download CSV", { format: "csv", bom: true }));
  const controls = h("div", { className: "buttons" }, h("div", { className: "segments", role: "group", "aria-label": "Rows to show" }, filters), columnFilter);
  return h("section", { "aria-label": "The cleaned data" }, h("div", { className: "row" }, summary, h("div", {}, save)), controls, table, pages);
}
