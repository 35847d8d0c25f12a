// A table's page: its rows, the settings of the next run, and its earlier runs.

import { go, href, reload } from "./address.js";
import { ask, pathTo } from "./api.js";
import { columnHeading, columnList } from "./columns.js";
import { h, pageHead, tabs } from "./dom.js";
import { Draft, storedDraft, storeDraft } from "./draft.js";
import { earlierSettings, namesakeWithRuns } from "./earlier.js";
import { grid, pager, rowNumber } from "./grid.js";
import { load, noticeList } from "./messages.js";
import { howRead, rereading } from "./reading.js";
import { runList } from "./runs.js";
import { setup } from "./setup.js";
import { nameOf, runsOf, tableActions } from "./tables.js";

const PAGE_SIZE = 5;

export async function tablePage(place, signal) {
  const [dataset, jobs] = await Promise.all([ask(pathTo("datasets", place.table)), runsOf(place.table)]);
  const showsRuns = place.view === "runs";
  const head = [
    pageHead({ above: h("a", { href: "#" }, "Tables"), title: nameOf(dataset), facts: howRead(dataset), actions: tableActions(dataset, reload, () => go({})) }),
    tabs("This table", [
      ["Set up a run", href({ table: dataset.id }), !showsRuns],
      [`Runs (${jobs.length})`, href({ table: dataset.id, view: "runs" }), showsRuns],
    ]),
  ];
  if (showsRuns) return [head, runList(dataset, jobs, place)];
  // In another tab or browser, the settings start from those of the last run.
  const stored = storedDraft(dataset.id);
  const draft = new Draft(dataset, stored?.spec ?? jobs[0]?.given_spec ?? {}, signal);
  if (stored) storeDraft(dataset.id, stored.spec);
  const isNew = !jobs.length;
  const [namesake, data, earlier] = await Promise.all([isNew && namesakeWithRuns(dataset), dataSection(draft), earlierSettings(draft, isNew)]);
  return [head, namesake, data, setup(draft, stored?.before, earlier)];
}

async function dataSection(draft) {
  const { dataset } = draft;
  const rows = h("div");
  const headings = dataset.columns.map((column) => columnHeading(draft, column));
  const showRows = (offset) => load(rows, "", async () => {
    const page = await ask(pathTo("datasets", dataset.id, "data"), { query: { limit: PAGE_SIZE, offset } });
    pages.update(offset, page.total);
    const numbered = page.data.map((values, n) => ({ number: rowNumber(dataset, page.index[n]), values }));
    return grid("The table as it was read", page.columns, numbered, { heading: (_, n) => headings[n] });
  });
  const pages = pager(PAGE_SIZE, "row", showRows);
  await showRows(0);
  const { readWith, element: options } = rereading(dataset, (again) => {
    // Settings name columns, so they follow only if every column is still there, and not to another sheet.
    const names = new Set(again.columns.map((column) => column.name));
    const stillSuit = dataset.columns.every((column) => names.has(column.name));
    if (stillSuit && Object.keys(draft.spec).length) storeDraft(again.id, draft.spec, storedDraft(again.id)?.spec);
    go({ table: again.id });
  });
  return h("section", { "aria-label": "The data" }, rows, pages, noticeList(dataset.warnings, { dataset, readWith }), columnList(draft), options);
}
