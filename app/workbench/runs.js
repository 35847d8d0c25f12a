// Part 3: running a job, reading it, and comparing it with the table's other runs.

import { ask, download, send } from "./api.js";
import { $, attempt, counted, fill, h, noticeRow, number, showError } from "./dom.js";
import { showPredicting } from "./predict.js";
import { fixButton, hasBrokenText } from "./spec.js";
import { current, datasetId, remember } from "./state.js";

const MOST_RUNS = 12;
const METRICS = { regression: ["rmse", "Typical error", -1], classification: ["roc_auc", "ROC AUC", 1] };
const finished = new Map();

const getJob = (id, wait = 0) => ask(`v1/jobs/${id}`, { query: { wait, limit: 0 } });
const isUnfinished = (job) => ["queued", "running"].includes(job.state);

export function startRuns() {
  $("run").onclick = run;
  $("cancel").onclick = () => send(`v1/jobs/${current().runningId}/cancel`, { method: "POST" }).catch((error) => showError($("run-error"), error));
}

export async function showRuns() {
  $("result").hidden = $("predict").hidden = true;
  showProgress(null);
  showError($("run-error"), null);
  const { jobId, runningId } = current();
  if (jobId) await attempt("result", "", () => showResult(jobId));
  if (runningId) await attempt("run", "", () => follow(runningId));
}

async function run() {
  if (current().runningId) return;
  if (hasBrokenText()) return showError($("run-error"), { detail: "Correct the spec's JSON first." });
  const body = JSON.stringify({ dataset_id: datasetId(), spec: current().spec });
  $("run").disabled = true;
  await attempt("run", "Checking the spec…", async () => {
    const job = await ask("v1/jobs", { query: { wait: 0, limit: 0 }, body });
    remember({ runningId: job.id });
    showProgress(job);
    $("cancel").focus();
    await follow(job.id);
  });
  showProgress(null);
}

function showProgress(job) {
  $("run").disabled = Boolean(job);
  $("cancel").hidden = $("progress").hidden = !job;
  if (!job) return;
  Object.assign($("progress"), { max: job.progress.total, value: job.progress.done });
  $("run-status").textContent = job.state === "queued" ? "Waiting for a worker…" : `${counted(job.progress.done, "fit")} done, of at most ${job.progress.total}`;
}

async function follow(id) {
  let job;
  do {
    try {
      job = await getJob(id, 0.5);
    } catch (error) {
      if (!error.isPassing) {
        remember({ runningId: null });
        throw error;
      }
      $("run-status").textContent = "The service does not answer. Trying again…";
      await new Promise((resolve) => setTimeout(resolve, 2000));
      continue;
    }
    if (current().runningId !== id) return; // another table was opened meanwhile
    showProgress(job);
  } while (!job || isUnfinished(job));
  remember({ runningId: null });
  showProgress(null);
  if (job.state !== "succeeded") {
    $("run").focus();
    throw job.state === "cancelled" ? { detail: "The run was cancelled." } : { detail: `The run failed. ${job.error.detail}` };
  }
  await showResult(id);
  $("result-title").focus({ preventScroll: true });
  $("result").scrollIntoView();
}

async function finishedJob(id) {
  if (!finished.has(id)) finished.set(id, await getJob(id));
  return finished.get(id);
}

async function showResult(id) {
  const job = await finishedJob(id);
  const report = await (await send(`v1/jobs/${id}/report`)).text();
  if (job.dataset_id !== datasetId()) return;
  if (id !== current().jobId) remember({ jobId: id, predictions: null });
  $("report").srcdoc = report;
  showAdvice(job.result);
  const button = (label, path, query) => h("button", { onclick: () => attempt("result", "", () => download(`v1/jobs/${id}/${path}`, { query })) }, label);
  fill(
    $("downloads"),
    h("span", { className: "soft" }, "Download"),
    button("Cleaned CSV", "data", { stage: "cleaned", format: "csv", bom: true }),
    button("Cleaned workbook", "data", { stage: "cleaned", format: "xlsx" }),
    button("Report", "report", { download: true }),
    button("Pipeline", "pipeline", { download: true }),
  );
  $("result").hidden = false;
  showPredicting(job);
  await listRuns(job);
}

function showAdvice({ warnings, bias_variance: parts }) {
  const serious = warnings.filter((notice) => notice.severity === "serious");
  const trials = parts?.diagnosis?.trials ?? [];
  const advice = trials.slice(0, 3).map((trial, n) => {
    const gain = Math.round(100 * (1 - trial.loss / parts.diagnosis.validation_error));
    const text = `${parts.diagnosis.advice[n].split(":")[0]}: on the same folds, that lowered the loss by ${gain}%.`;
    return noticeRow("advice", text, fixButton(trial.change, "Apply"));
  });
  fill($("advice"), serious.map((notice) => noticeRow("serious", notice.message, fixButton(notice.fix))), advice);
}

async function listRuns(shown) {
  const { items } = await ask("v1/jobs", { query: { limit: 200 } });
  const own = items.filter((job) => job.dataset_id === shown.dataset_id && job.state === "succeeded").reverse();
  const first = Math.max(0, own.length - MOST_RUNS);
  const jobs = await Promise.all(own.slice(first).map((job) => finishedJob(job.id)));
  if (current().jobId !== shown.id) return;
  const rows = jobs.map((job, n) => runRow(job, first + n + 1, shown)).reverse();
  const head = ["Run", "Spec", "Score", "Against the run that is shown"].map((name) => h("th", { scope: "col" }, name));
  fill($("runs"), jobs.length > 1 && h("table", { className: "runs" }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)));
}

function runRow(job, position, shown) {
  const [metric, label] = METRICS[job.result.task] ?? [];
  const score = job.result.cv?.scores[metric];
  const isShown = job.id === shown.id;
  const onclick = () => attempt("result", "", () => showResult(job.id));
  const verdict = h("td", { className: "soft" }, isShown && "Shown below");
  if (!isShown && score && shown.result.cv) comparison(job, shown).then((text) => fill(verdict, text));
  return h(
    "tr",
    { className: isShown ? "shown" : "" },
    h("td", {}, isShown ? h("b", {}, `Run ${position}`) : h("button", { className: "link", onclick }, `Run ${position}`)),
    h("td", {}, differences(job, shown)),
    h("td", {}, score ? `${label} ${number(score.mean ?? score.pooled)}` : "–"),
    verdict,
  );
}

function differences(job, shown) {
  if (!job.spec.target) return "Cleaning only";
  const model = `${job.spec.search?.auto ? "auto: " : ""}${job.spec.model.method}`;
  const keys = Object.keys(job.spec).filter((key) => !["model", "search"].includes(key) && JSON.stringify(job.spec[key]) !== JSON.stringify(shown.spec[key]));
  if (job.spec.target !== shown.spec.target) return `${model}, for ${job.spec.target}`;
  return keys.length ? `${model}; differs in ${keys.join(", ").replaceAll("_", " ")}` : model;
}

async function comparison(job, shown) {
  const [metric, , sign] = METRICS[job.result.task];
  try {
    const { difference, interval } = (await ask(`v1/jobs/${job.id}/comparison`, { query: { with: shown.id } })).scores[metric];
    if (!difference) return "The same";
    const direction = `${sign * difference > 0 ? "Better" : "Worse"} by ${number(Math.abs(difference), 2)}`;
    if (!interval) return direction;
    return interval[0] * interval[1] > 0 ? `${direction}, beyond chance` : `${direction}, which may be chance`;
  } catch (error) {
    return error.code === "not_comparable" ? "Other rows or folds, so not comparable" : error.detail;
  }
}
