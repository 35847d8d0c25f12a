// A table's runs, and how two of them differ.

import { go, href, note, reload } from "./address.js";
import { ask, getJob, pathTo, send } from "./api.js";
import { askToDelete, askToRename } from "./dialogs.js";
import { button, contains, fill, h, percent, rowAction, score, searchBox, soft, when, words } from "./dom.js";
import { storedDraft, storeDraft, tidy } from "./draft.js";
import { plainTable } from "./grid.js";
import { load, loading } from "./messages.js";
import { differences } from "./wording.js";

const PAGE_SIZE = 15;
// By metric: its label, and 1 if higher is better.
export const METRICS = { rmse: ["RMSE", -1], mae: ["Mean absolute error", -1], r2: ["R²", 1], roc_auc: ["ROC AUC", 1], accuracy: ["Accuracy", 1], brier: ["Brier score", -1], cost: ["Cost for each row", -1] };

// A run has its table's name until it is renamed, so until then it is called by what it does.
export function titleOf(job, dataset) {
  if (job.name && job.name !== dataset?.name) return job.name;
  return job.spec.target ? `Predicting ${job.spec.target}` : "Cleaning";
}

export function modelOf({ spec, given_spec: given, state }) {
  if (!spec.target) return "No model";
  if (!given.search?.auto) return words(spec.model.method);
  return state === "succeeded" ? `${words(spec.model.method)}, chosen automatically` : "Chosen automatically";
}

// Opens the set-up page with these settings, where the difference from `before` is shown.
export function editSettings(job, spec = job.given_spec, before = storedDraft(job.dataset_id)?.spec) {
  storeDraft(job.dataset_id, spec, before && tidy(before));
  go({ table: job.dataset_id });
}

export function runActions(job, dataset, afterDelete) {
  const [path, title] = [pathTo("jobs", job.id), titleOf(job, dataset)];
  const remove = () => send(path, { method: "DELETE" }).then(afterDelete);
  return [
    dataset && rowAction("Use its settings", `from ${title}`, () => editSettings(job)),
    rowAction("Rename", title, () => askToRename("run", path, title, reload)),
    rowAction("Delete", title, () => askToDelete(title, "The run's results will be deleted. Its table and named models stay.", remove)),
  ];
}

const cvScore = (result, name) => result.cv?.scores[name]?.mean ?? result.cv?.scores[name]?.pooled;

// The main scores of a job that was fetched with its result. With costs, the cost is what the run is judged by.
export function mainScores({ result }) {
  const names = (result.task === "regression" ? ["rmse"] : ["cost", "roc_auc"]).filter((name) => result.cv?.scores[name]);
  return names.map((name) => `${METRICS[name][0]} ${score(cvScore(result, name))}`).join(" · ") || "Done";
}

export function runList(dataset, jobs, place) {
  if (!jobs.length) return h("section", {}, soft("This table has not been run yet."), h("a", { href: href({ table: dataset.id }) }, "Set up its first run"));
  const list = h("div");
  const comparison = h("div");
  const chosen = (place.compare ?? "").split(",").filter((id) => jobs.some((job) => job.id === id));
  const scores = new Map();
  const label = (job) => `#${jobs.length - jobs.indexOf(job)} ${titleOf(job, dataset)}`;
  const showComparison = () => {
    for (const box of list.querySelectorAll("input")) box.checked = chosen.includes(box.value);
    const [later, earlier] = jobs.filter((job) => chosen.includes(job.id));
    load(fill(comparison), "", () => earlier && compared(earlier, later, label));
  };
  const onchange = ({ target }) => {
    if (target.checked) chosen.push(target.value);
    if (chosen.length > 2 || !target.checked) chosen.splice(target.checked ? 0 : chosen.indexOf(target.value), 1);
    note({ compare: chosen.join(",") });
    showComparison();
  };
  const row = (job) => {
    const hasScore = job.state === "succeeded" && job.spec.target;
    if (!scores.has(job)) scores.set(job, hasScore ? loading("", () => getJob(job.id).then(mainScores)) : h("span", { className: job.state }, job.state === "succeeded" ? "Done" : words(job.state)));
    const box = h("input", { type: "checkbox", value: job.id, checked: chosen.includes(job.id), "aria-label": `Compare ${label(job)}`, onchange });
    const name = h("span", { className: "switch" }, jobs.length > 1 && box, h("a", { href: href({ run: job.id }) }, label(job)));
    return [name, modelOf(job), scores.get(job), when(job.created_at), runActions(job, dataset, reload)];
  };
  const showList = (search, count = PAGE_SIZE) => {
    const found = jobs.filter((job) => contains(`${label(job)} ${modelOf(job)}`, search));
    const more = found.length > count && button("Show more", () => showList(search, count + PAGE_SIZE));
    fill(list, found.length ? plainTable("Runs", ["Run", "Model", "Result", "Started", ""], found.slice(0, count).map(row)) : soft("No run matches."), more);
  };
  showList("");
  showComparison();
  const hint = soft(jobs.some((job) => job.spec.target) && "Scores are means over the folds. ", jobs.length > 1 && "Tick two runs to see how they differ.");
  return [h("section", { "aria-label": "Runs" }, h("div", { className: "row" }, hint, searchBox("Search the runs", showList)), list), comparison];
}

function compared(earlier, later, label) {
  // After a search, the resolved spec holds what was chosen.
  const changes = differences(tidy(earlier.spec), tidy(later.spec));
  const settings = changes.length ? plainTable("Settings that differ", ["Setting", label(earlier), label(later)], changes) : soft("Their settings are the same.");
  const haveScores = [earlier, later].every((job) => job.state === "succeeded" && job.spec.target);
  return h("section", {}, h("h2", {}, "How they differ"), haveScores && loading("Comparing the scores…", () => pairedScores(earlier, later, label)), settings);
}

async function pairedScores(earlier, later, label) {
  const paired = await ask(pathTo("jobs", later.id, "comparison"), { query: { with: earlier.id } }).catch((error) => {
    if (error.code !== "not_comparable") throw error;
  });
  if (!paired) return soft("Their scores cannot be compared fairly, because they differ in their target, their rows or their folds.");
  const results = await Promise.all([earlier, later].map(async (job) => (await getJob(job.id)).result));
  const scoreIn = (result, name) => (paired.paired_by === "fold" ? cvScore(result, name) : result.test.scores[name]);
  const thresholds = results.map((result) => result.threshold ?? 0.5);
  const decideAlike = thresholds[0] === thresholds[1];
  const judgement = (name) => {
    // The service pairs the cost only if both runs have the same costs.
    if (!(name in paired.scores)) return "Not comparable: the costs differ";
    if (name === "accuracy" && !decideAlike) return "Not comparable: the thresholds differ";
    return verdict(paired.scores[name], METRICS[name][1]);
  };
  const names = Object.keys(METRICS).filter((name) => name in paired.scores || (name === "cost" && (earlier.spec.costs || later.spec.costs)));
  const rows = names.map((name) => [METRICS[name][0], ...results.map((result) => score(scoreIn(result, name))), judgement(name)]);
  const positive = `“${later.spec.positive_label}”`;
  const note = !decideAlike && soft(`The earlier run predicts ${positive} from a chance of ${percent(thresholds[0])}, and the later one from ${percent(thresholds[1])}. That alone changes the accuracy, but not ROC AUC or the Brier score.`);
  return [note, plainTable("Scores", ["Score", label(earlier), label(later), "The later run is"], rows)];
}

function verdict({ difference, interval }, sign) {
  if (!difference) return "The same";
  const direction = sign * difference > 0 ? "Better" : "Worse";
  if (!interval) return direction;
  return interval[0] * interval[1] > 0 ? h("b", { className: direction.toLowerCase() }, `${direction}, beyond chance`) : `${direction}, but that may be chance`;
}
