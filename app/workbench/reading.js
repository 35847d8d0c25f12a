// Uploading a file, and reading it again with other options. Options belong to one file, and never to the next.

import { asForm, ask, pathTo, send } from "./api.js";
import { button, counted, dropZone, fill, folded, h, soft } from "./dom.js";
import { fieldList } from "./fields.js";
import { errorBox } from "./messages.js";
import { readingOptions } from "./schema.js";

const FORMATS = { delimited: "text", xlsx: "a workbook", parquet: "Parquet", json: "JSON", jsonl: "JSON Lines", feather: "Feather", stata: "Stata", spss: "SPSS", sas: "SAS" };
const ENCODINGS = { cp1252: "Western European", cp1250: "Central European", cp1251: "Cyrillic", gb18030: "Simplified Chinese", big5: "Traditional Chinese", cp932: "Japanese", cp949: "Korean" };
// By dataset, the file and its options. A browser keeps a file only until the page is reloaded.
const uploads = new Map();

export function readingOf({ read }) {
  const facts = [
    `Read as ${FORMATS[read.format] ?? read.format}`,
    read.sheet && `sheet “${read.sheet}”`,
    read.encoding && read.encoding !== "utf-8" && `in ${read.encoding}`,
    read.delimiter && `split at ${read.delimiter === "\t" ? "tabs" : `“${read.delimiter}”`}`,
    read.decimal === "," && "with decimal commas",
    read.header > 1 && `header on line ${read.header}`,
    read.header === "none" && "with no header",
    read.day_first !== null && (read.day_first ? "days first" : "months first"),
    read.missing_values.length > 0 && `with “${read.missing_values.join("”, “")}” as missing`,
  ];
  return `${facts.filter(Boolean).join(", ")}.`;
}

export const howRead = (dataset) => `${counted(dataset.n_rows, "row")}, ${counted(dataset.columns.length, "column")}. ${readingOf(dataset)}`;

// A file that is already stored opens as that table, with its runs.
async function store(file, options) {
  const dataset = await ask("v1/datasets", { query: options, body: asForm(file) });
  const { items } = await ask("v1/datasets", { query: { sha256: dataset.sha256 } });
  // `no_header` only says that the same reading was guessed rather than asked for.
  const essence = ({ columns, read, warnings }) => JSON.stringify([columns, read, warnings.filter(({ code }) => code !== "no_header")]);
  const twin = items.findLast((each) => each.id < dataset.id && essence(each) === essence(dataset));
  if (twin) await send(pathTo("datasets", dataset.id), { method: "DELETE" });
  uploads.set((twin ?? dataset).id, { file, options });
  return twin ?? dataset;
}

function optionsForm(options, readWith, open = false) {
  const build = () => [fieldList(readingOptions(), { value: options, onChange: (given) => (options = given) }), button("Read again", () => readWith(options))];
  return folded("Read it differently", build, { open });
}

// Reads files, and shows the progress or the error in `element`. `onRead` gets the dataset.
// `guesses(file)` may list options to try in turn, each of which is tried if the one before was refused.
// A refused file gets a form of the options, unless the page `hasForm` already.
export function fileReader(onRead, { guesses = () => [{}], hasForm = false } = {}) {
  const element = h("div");
  let latest;
  async function read(file, given) {
    const call = (latest = Symbol());
    fill(element, h("p", { className: "status", role: "status" }, `Reading ${file.name}…`));
    let failure;
    for (const options of given ? [given] : guesses(file)) {
      const dataset = await store(file, options).catch((error) => void (failure ??= { error, options }));
      if (call !== latest || !element.isConnected) return;
      if (!dataset) continue;
      fill(element);
      return onRead(dataset);
    }
    const { error, options } = failure;
    const readWith = (more) => read(file, { ...options, ...more });
    const choose = ([encoding, label]) => button(label, () => readWith({ encoding }));
    const encodings = error.code === "wrong_encoding" && h("div", { className: "buttons" }, "Read it as", Object.entries(ENCODINGS).map(choose));
    const form = error.status === 422 && !hasForm && optionsForm(options, (all) => read(file, all), !encodings);
    fill(element, errorBox({ ...error, lead: `${file.name} was not read.` }, { readWith }), encodings, form);
  }
  return Object.assign(element, { read });
}

// The options of a stored table's file, and `readWith`, which adds some and reads it again.
export function rereading(dataset, onRead) {
  const reader = fileReader(onRead, { hasForm: true });
  const { file, options = {} } = uploads.get(dataset.id) ?? {};
  const readAll = (all) => {
    if (file) return reader.read(file, all);
    const zone = dropZone("The same file", `Choose ${dataset.name ?? "the file"} again`, null, (chosen) => reader.read(chosen, all));
    fill(reader, soft("The service keeps the table, but not the file that it came from."), zone);
    zone.classList.add("small");
    zone.firstChild.focus();
  };
  return { readWith: (more) => readAll({ ...options, ...more }), element: h("div", {}, optionsForm(options, readAll), reader) };
}

// New rows probably come from the same program as the training file. Its encoding is tried only if UTF-8 is refused,
// because most legacy encodings would read a UTF-8 file without an error, and garble it.
export function likeTrainingFile(training) {
  const { encoding, sheet, header } = training?.read ?? {};
  return (file) => {
    const isWorkbook = /\.(xls[xmb]?|ods)$/i.test(file.name);
    const base = header === "none" && !/\.(json|jsonl|parquet)$/i.test(file.name) ? { header } : {};
    if (isWorkbook) return sheet ? [{ ...base, sheet }, base] : [base];
    return encoding && encoding !== "utf-8" ? [base, { ...base, encoding }] : [base];
  };
}
