// Part 1: the file, and how it was read.

import { asForm, ask } from "./api.js";
import { $, attempt, counted, fill, h, noticeList, onFile, rowsTable } from "./dom.js";
import { fieldList } from "./fields.js";
import { readingOptions } from "./schema.js";
import { chooseDataset, current, datasetId } from "./state.js";

const FORMATS = { delimited: "text", xlsx: "a workbook", parquet: "Parquet", json: "JSON", jsonl: "JSON Lines" };
const MOST_COLUMNS = 200;
let lastFile = null;
let shownFile = null;
let options = {};
let onOpened;

export async function startTable(whenOpened) {
  onOpened = whenOpened;
  onFile($("data-drop"), $("data-file"), upload);
  $("read-again").onclick = () => (lastFile ? upload(lastFile) : $("data-file").click());
  showOptions();
  await listEarlier();
  if (datasetId()) await attempt("data", "Opening…", () => open(datasetId()));
}

function showOptions() {
  fill($("reading-fields"), fieldList(readingOptions(), options, (given) => (options = given)));
}

async function upload(file) {
  const isAgain = !lastFile || file.name === lastFile.name;
  // One file's options would misread the next.
  if (!isAgain) options = {};
  showOptions();
  const spec = file === shownFile ? current().spec : undefined;
  lastFile = file;
  $("reading").hidden = false;
  const dataset = await attempt("data", `Reading ${file.name}…`, async () => {
    const read = await ask("v1/datasets", { query: options, body: asForm(file) }).catch((error) => {
      throw { ...error, detail: `${file.name} was not read. ${error.detail}` };
    });
    shownFile = file;
    await open(read.id, spec);
    return read;
  });
  $("reading").open = !dataset;
}

async function open(id, spec) {
  const dataset = await ask(`v1/datasets/${id}`).catch((error) => {
    if (error.status === 404) chooseDataset(null);
    throw error;
  });
  const rows = await ask(`v1/datasets/${id}/data`, { query: { limit: 6 } });
  chooseDataset(id, spec);
  const shown = dataset.columns.slice(0, MOST_COLUMNS);
  const captions = shown.map((column) => [column.type, column.unit, column.missing && `${column.missing} missing`].filter(Boolean).join(" · "));
  fill(
    $("data-view"),
    h("p", {}, h("b", {}, dataset.name ?? "Unnamed"), " ", h("span", { className: "soft" }, howRead(dataset))),
    rowsTable("The first rows", shown.map((column) => column.name), rows.data.map((row) => row.slice(0, MOST_COLUMNS)), { captions }),
    noticeList(dataset.warnings),
  );
  $("data-drop").classList.add("small");
  $("reading").hidden = false;
  onOpened(dataset);
  await listEarlier();
}

function howRead({ n_rows, columns, read }) {
  const facts = [
    `Read as ${FORMATS[read.format]}`,
    read.sheet && `sheet “${read.sheet}”`,
    read.encoding && `in ${read.encoding}`,
    read.delimiter && `split at ${read.delimiter === "\t" ? "tabs" : `“${read.delimiter}”`}`,
    read.decimal === "," && "with decimal commas",
    read.header > 1 && `header on line ${read.header}`,
    read.day_first !== null && (read.day_first ? "days first" : "months first"),
  ];
  return `${counted(n_rows, "row")}, ${counted(columns.length, "column")}. ${facts.filter(Boolean).join(", ")}.`;
}

async function listEarlier() {
  const { items } = await ask("v1/datasets", { query: { limit: 30 } });
  const others = items.filter((dataset) => dataset.id !== datasetId());
  const option = (dataset) => {
    const when = new Date(dataset.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    return h("option", { value: dataset.id }, `${dataset.name ?? "Unnamed"} · ${when}`);
  };
  const onchange = (event) => {
    lastFile = shownFile = null;
    attempt("data", "Opening…", () => open(event.target.value));
  };
  const first = h("option", { value: "" }, "Open an earlier file…");
  fill($("earlier-files"), others.length && h("select", { "aria-label": "Earlier files", onchange }, first, others.map(option)));
}
