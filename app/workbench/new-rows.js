// Predicting, cleaning or checking a file of new rows with a run's fitted pipeline.

import { go, href } from "./address.js";
import { ask, pathTo } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, counted, dropZone, fill, folded, h, number, percent, rowAction, score, soft, tabs } from "./dom.js";
import { cellText, grid, pager, plainTable, rowNumber } from "./grid.js";
import { errorBox, loading, noticeList, noticeRow } from "./messages.js";
import { fileReader, howRead, likeTrainingFile, rereading } from "./reading.js";
import { downloads } from "./run.js";
import { METRICS } from "./runs.js";
import { nameOf } from "./tables.js";

const PAGE_SIZE = 15;
const MOST_CELLS = 1_000_000; // of a file whose results are shown, and not only downloaded
const MOST_KEPT = 300; // their names go into the request's address
const MOST_REASONS = 6;

export async function newRows(job, training, place, signal) {
  const here = (changes) => ({ run: job.id, view: "new", file: place.file, do: place.do, invalid: place.invalid, ...changes });
  const open = (dataset) => go(here({ file: dataset.id, invalid: null }));
  const reader = fileReader(open, { guesses: likeTrainingFile(training) });
  const hint = `It needs the same input columns${job.spec.target ? `, and need not have ${job.spec.target}` : ""}`;
  const zone = dropZone("New rows", place.file ? "Drop another file, or choose one" : "Drop a file of new rows here, or choose one", !place.file && hint, reader.read);
  if (!place.file) return h("section", {}, zone, reader);

  zone.classList.add("small");
  const dataset = await ask(pathTo("datasets", place.file));
  const { readWith, element: options } = rereading(dataset, open);
  const actions = { ...(job.spec.target && { predict: ["Predict", predicted] }), clean: ["Clean", cleaned], check: ["Check", checked] };
  const chosen = Object.hasOwn(actions, place.do) ? place.do : Object.keys(actions)[0];
  const request = (query) => ({ method: "POST", signal, query: { dataset_id: dataset.id, on_invalid: place.invalid, ...query } });
  const context = { job, dataset, readWith, request };
  const refusal = (error) => {
    const retry = error.code === "invalid_cell" && button("Treat those cells as missing", () => go(here({ invalid: "missing" })), "primary");
    const lead = error.code === "expectation_failed" && "This file fails the run's expectations.";
    return [errorBox({ ...error, lead }, context), retry];
  };
  const result = loading("Working on the rows…", () => actions[chosen][1](context).catch(refusal));
  const links = Object.entries(actions).map(([key, [label]]) => [label, href(here({ do: key })), key === chosen]);
  const title = h("div", {}, h("h2", {}, nameOf(dataset)), soft(howRead(dataset)));
  return [h("section", {}, h("div", { className: "row" }, title, tabs("What to do", links, "segments")), result, options), h("section", {}, zone, reader)];
}

// The service returns all rows at once, so they are paged here.
function pagedRows(label, answer, dataset, { order = answer.columns.map((_, n) => n), note, ...options } = {}) {
  const rows = h("div");
  const show = (offset) => {
    const page = answer.data.slice(offset, offset + PAGE_SIZE).map((values, n) => {
      const row = { number: rowNumber(dataset, offset + n), values: order.map((position) => values[position]) };
      return { ...row, note: note?.(row.number, values) };
    });
    fill(rows, grid(label, order.map((position) => answer.columns[position]), page, options));
    pages.update(offset, answer.total);
  };
  const pages = pager(PAGE_SIZE, "row", show);
  show(0);
  return [rows, pages];
}

async function shownOrOnlySaved(context, path, query, label, show) {
  const { dataset, request } = context;
  const file = (text, format) => [text, path, request({ ...query, ...format })];
  const save = downloads(file(`Download ${label}`, { format: "csv", bom: true }), file("Download for Excel", { format: "xlsx" }));
  if (dataset.n_rows * dataset.columns.length > MOST_CELLS) return [await checked(context), soft("This file is too large to show here."), save];
  const answer = await ask(path, request(query));
  return [noticeList(answer.warnings, context), show(answer), save];
}

function cleaned(context) {
  const show = (answer) => {
    const cells = Object.values(answer.changed ?? {}).flatMap(Object.values).reduce((sum, count) => sum + count, 0);
    return [soft(`The run's rules made ${counted(cells, "change")}. New rows are never removed.`), pagedRows("The cleaned rows", answer, context.dataset)];
  };
  return shownOrOnlySaved(context, pathTo("jobs", context.job.id, "transform"), { stage: "cleaned" }, "the cleaned rows", show);
}

function predicted(context) {
  const { job, dataset } = context;
  const keep = dataset.columns.slice(0, MOST_KEPT).map((column) => column.name);
  const path = pathTo("jobs", job.id, "predict");
  const show = (answer) => {
    // The predictions go first, where they are seen without scrolling.
    const first = answer.columns.indexOf("prediction");
    const positions = answer.columns.map((_, n) => n);
    const order = [...positions.slice(first), ...positions.slice(0, first)];
    const isPredicted = (n) => n < positions.length - first;
    const isRegression = job.result.task === "regression";
    // All predictions get the decimals that show the largest one to five digits.
    const largest = answer.data.reduce((most, values) => Math.max(most, Math.abs(values[first]) || 0), 0) || 1;
    const decimals = Math.min(Math.max(4 - Math.floor(Math.log10(largest)), 0), 20);
    const cell = (row, name, n, plain) => {
      if (!isPredicted(n)) return plain;
      const value = row.values[n];
      const text = name.startsWith("probability=") ? percent(value) : typeof value === "number" && isRegression ? value.toFixed(decimals) : cellText(value);
      return h("td", { className: `${plain.className} predicted` }, n ? text : h("b", {}, text));
    };
    const inputsOf = (values) => Object.fromEntries(answer.columns.slice(0, first).map((name, n) => [name, values[n]]));
    const note = (row, values) => rowAction("Why?", `Row ${row}`, () => openDialog(`The main reasons for row ${row}`, loading("Working it out…", () => reasons(job, inputsOf(values))), { className: "wide" }));
    const heading = (name) => name.replace(/^probability=(.*)/s, "chance of $1");
    const interval = answer.columns.includes("lower") && soft("Nine in ten true values should lie between lower and upper.");
    return [interval, thresholdNote(job), pagedRows("Predictions", answer, dataset, { order, cell, note, heading })];
  };
  return shownOrOnlySaved(context, path, { keep }, "the predictions", show);
}

// With a threshold, the prediction need not be the likelier label.
function thresholdNote({ spec, result }) {
  if (result.threshold === undefined) return null;
  const source = spec.costs ? "follows from the costs of errors" : typeof spec.threshold === "string" ? "was tuned in the run" : "was set for the run";
  return soft(`A row is predicted “${spec.positive_label}” if its chance of ${spec.positive_label} is at least ${percent(result.threshold)}. This threshold ${source}.`);
}

async function answerFor(job, operation, query, inputs) {
  const answer = await ask(pathTo("jobs", job.id, operation), { query: { ...query, on_invalid: "missing" }, body: [inputs] });
  return Object.fromEntries(answer.columns.map((name, n) => [name, answer.data[0][n]]));
}

async function reasons(job, inputs) {
  const row = await answerFor(job, "predict", { explain: true }, inputs);
  // The file lacks the formulas' columns, which the cleaned row has.
  const hasFormulas = Object.keys(job.spec.derive ?? {}).length > 0;
  const values = { ...(hasFormulas && (await answerFor(job, "transform", { stage: "cleaned" }, inputs))), ...inputs };
  const all = Object.entries(row).filter(([name]) => name.startsWith("contribution=")).map(([name, size]) => [name.slice("contribution=".length), size]);
  all.sort(([, one], [, other]) => Math.abs(other) - Math.abs(one));
  const sumOf = (parts) => parts.reduce((sum, [, size]) => sum + size, 0);
  const count = all.length > MOST_REASONS + 1 ? MOST_REASONS : all.length;
  const rest = all.slice(count);
  const shown = [...all.slice(0, count), ...(rest.length ? [[counted(rest.length, "other column"), sumOf(rest)]] : [])];
  const isClass = job.result.task === "classification";
  const subject = isClass ? `The chance of ${job.spec.positive_label ?? row.prediction}` : `The prediction of ${job.spec.target}`;
  const level = isClass ? percent : number;
  const largest = Math.max(...shown.map(([, size]) => Math.abs(size))) || 1;
  const line = ([name, size]) => {
    const bar = h("span", { className: `bar ${size < 0 ? "down" : "up"}` });
    bar.style.width = `${(50 * Math.abs(size)) / largest}%`;
    const amount = isClass ? `${(100 * Math.abs(size)).toFixed(1)} points` : number(Math.abs(size), 3);
    return [name, Object.hasOwn(values, name) ? cellText(values[name], 5) : "", `${size < 0 ? "−" : "+"}${amount}`, h("span", { className: "track" }, bar)];
  };
  return [
    h("p", {}, `${subject} is `, h("b", {}, level(row.reference + sumOf(all))), `, against ${level(row.reference)} for a typical row.`),
    thresholdNote(job),
    plainTable("Reasons", ["Column", "Value", "Effect", "Size"], shown.map(line)),
    h("small", {}, "These are the model's reasons. They do not show what would happen if a value were changed."),
  ];
}

async function checked(context) {
  const check = await ask(pathTo("jobs", context.job.id, "check"), context.request());
  const failed = check.expectations.filter((rule) => !rule.passed);
  const drifted = check.columns.filter((column) => column.drifted);
  const rules = !check.expectations.length ? "The run has no expectations." : failed.length ? `${failed.length} of ${counted(check.expectations.length, "expectation")} failed.` : "All expectations are met.";
  const drift = drifted.length ? `${counted(drifted.length, "column")} drifted from the training rows.` : check.rows < 50 ? "Drift is tested from 50 rows." : "No column has drifted.";
  const scores = Object.keys(METRICS).filter((name) => typeof check.scores?.[name] === "number").map((name) => {
    const earlier = context.job.result.cv?.scores[name];
    return [METRICS[name][0], score(check.scores[name]), score(earlier?.mean ?? earlier?.pooled)];
  });
  const columnRow = (column) => [column.name, column.drifted ? h("b", { className: "worse" }, "Drifted") : "No", number(column.psi, 2), `${percent(column.missing)} (training ${column.training_missing === null ? "unknown" : percent(column.training_missing)})`];
  const columns = (shown) => plainTable("Drift", ["Column", "Drift", "Change (PSI)", "Missing"], shown.map(columnRow));
  const wasTested = check.expectations.length > 0 || check.rows >= 50;
  const tone = !check.passed ? "serious" : drifted.length || failed.length ? "warning" : wasTested ? "advice" : "";
  const others = check.warnings.filter((notice) => !["expectation_failed", "drift"].includes(notice.code));
  return [
    h("p", { className: `verdict ${tone}` }, `${rules} ${drift}`),
    failed.map((rule) => noticeRow(rule.severity === "error" ? "serious" : "warning", rule.message, null, context, "failed")),
    noticeList(others, context),
    drifted.length > 0 && columns(drifted),
    scores.length > 0 && plainTable("Scores", ["Score", `On ${counted(check.scored_rows, "new row")}`, "In cross-validation"], scores),
    folded("The drift of every column", () => columns(check.columns)),
  ];
}
