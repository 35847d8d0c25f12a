// The first page: a place to drop a file, and the stored tables.

import { go, href, note } from "./address.js";
import { ask, pathTo, send } from "./api.js";
import { askToDelete, askToRename } from "./dialogs.js";
import { button, counted, debounced, dropZone, h, pageHead, rowAction, searchBox, soft, when } from "./dom.js";
import { plainTable } from "./grid.js";
import { load, loading } from "./messages.js";
import { fileReader, readingOf } from "./reading.js";

const PAGE_SIZE = 15;

export const nameOf = (dataset) => dataset.name ?? "Unnamed table";

// A finished run outlives its table, for which this gives null.
export const findTable = (id) => ask(pathTo("datasets", id)).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export async function runsOf(datasetId) {
  const jobs = [];
  for (let page; !page || page.next; jobs.push(...page.items)) {
    page = await ask("v1/jobs", { query: { dataset_id: datasetId, limit: 1000, before: jobs.at(-1)?.id } });
  }
  return jobs;
}

export function tableActions(dataset, afterRename, afterDelete) {
  const path = pathTo("datasets", dataset.id);
  const remove = async () => {
    const jobs = await runsOf(dataset.id);
    const consequence = `The table${jobs.length ? ` and its ${counted(jobs.length, "run")}` : ""} will be deleted. Named models stay.`;
    askToDelete(nameOf(dataset), consequence, async () => {
      for (const job of jobs) await send(pathTo("jobs", job.id), { method: "DELETE" });
      await send(path, { method: "DELETE" });
      afterDelete();
    });
  };
  return [rowAction("Rename", nameOf(dataset), () => askToRename("table", path, nameOf(dataset), afterRename)), rowAction("Delete", nameOf(dataset), remove)];
}

// What tells a table from another of the same name, such as another reading of its file.
function particulars(dataset) {
  return loading("", async () => {
    const { length } = await runsOf(dataset.id);
    return h("small", {}, `${readingOf(dataset)} It has ${length ? counted(length, "run") : "no runs"}.`);
  });
}

export async function tablesPage(place) {
  const list = h("div");
  let search = place.search ?? "";
  let typed = search;
  const showList = (earlier = []) => load(list, "", async () => {
    const page = await ask("v1/datasets", { query: { search: search || null, limit: PAGE_SIZE, before: earlier.at(-1)?.id } });
    const shown = [...earlier, ...page.items];
    if (!shown.length) return search && soft("No table has that in its name.");
    const more = async () => {
      await showList(shown);
      list.querySelectorAll("tbody a")[earlier.length + PAGE_SIZE]?.focus();
    };
    return [plainTable("Tables", ["Name", "Size", "Added", ""], shown.map((dataset) => row(dataset, shown))), page.next && button("Show more", more)];
  });
  const row = (dataset, shown) => [
    [h("a", { href: href({ table: dataset.id }) }, nameOf(dataset)), shown.some((other) => other !== dataset && other.name === dataset.name) && particulars(dataset)],
    `${counted(dataset.n_rows, "row")}, ${counted(dataset.columns.length, "column")}`,
    when(dataset.created_at),
    tableActions(dataset, () => showList(), () => showList()),
  ];
  const searchSoon = debounced(async (text) => {
    if (!list.isConnected) return;
    note({ search: (search = text) });
    await showList();
    list.inert = text !== typed || list.hasAttribute("aria-busy");
  }, 200);
  // The rows of the earlier search are about to be replaced, so they take no clicks until then.
  const onSearch = (text) => {
    typed = text.trim();
    list.inert = true;
    searchSoon(typed);
  };
  await showList();

  const reader = fileReader((dataset) => go({ table: dataset.id }));
  const zone = dropZone("A table", "Drop a file here, or choose one", "CSV, Excel, Parquet, JSON, Stata, SPSS or SAS, just as it was saved", reader.read);
  const heading = h("div", { className: "row" }, h("h2", {}, "Your tables"), searchBox("Search the tables", onSearch, search));
  return [
    pageHead({ title: "Start with a table", facts: "Clean it, see every change, and find out how well one of its columns can be predicted." }),
    h("section", {}, zone, reader),
    list.hasChildNodes() && h("section", {}, heading, list),
  ];
}
