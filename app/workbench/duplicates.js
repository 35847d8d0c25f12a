// Looking through the groups that the `duplicates` step finds, before a run merges or drops them.

import { ask, pathTo } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, counted, h, soft } from "./dom.js";
import { grid, pager, rowNumber } from "./grid.js";
import { load } from "./messages.js";

const PAGE_SIZE = 8;
const OUTCOMES = {
  merge: "Merging leaves one row of each group. In each column it keeps the commonest value that is not missing, or the last of them on a tie.",
  drop_rows: "The first row of each group is kept as it is, and the others are removed.",
};

export const duplicatesButton = (draft) => button("Look through the groups", () => showGroups(draft));

function showGroups({ dataset, spec }) {
  const groups = h("div");
  const closing = new AbortController();
  const showPage = (offset) => load(groups, "Looking for duplicates…", async () => {
    const request = { query: { offset, limit: PAGE_SIZE }, body: { spec }, signal: closing.signal };
    const page = await ask(pathTo("datasets", dataset.id, "duplicates"), request);
    pages.update(offset, page.total);
    if (!page.total) return soft("No rows are duplicates under these settings.");
    const summary = `${counted(page.rows, "row")} form ${counted(page.total, "group")}. Groups with several spellings come first, and the cells that differ from a group's first row are marked.`;
    const cell = (row, _, n, plain) => (row.values[n] === row.first[n] ? plain : h("td", { className: plain.className }, h("mark", {}, plain.textContent)));
    const outcome = OUTCOMES[spec.duplicates?.action];
    return [soft(summary), outcome && soft(outcome), grid("Groups of duplicates", page.columns, page.groups.flatMap((group) => rowsOf(group, dataset)), { cell })];
  });
  const pages = pager(PAGE_SIZE, "group", showPage);
  openDialog("Groups of duplicates", [groups, pages], { className: "widest" }).addEventListener("close", () => closing.abort());
  showPage(0);
}

function rowsOf({ size, rows, data }, dataset) {
  return data.map((values, n) => ({
    values,
    first: data[0],
    number: rowNumber(dataset, rows[n]),
    className: n ? "in-group" : "group-start",
    note: n === data.length - 1 && size > data.length && h("small", {}, `and ${size - data.length} more`),
  }));
}
