// A run's page: its progress, and then its report, its cleaned data, new rows, and naming its model.

import { go, href, reload } from "./address.js";
import { download, getJob, pathTo, send } from "./api.js";
import { button, counted, fill, h, pageHead, soft, tabs, when } from "./dom.js";
import { namingForm } from "./models.js";
import { errorBox, load, loading, noticeRow } from "./messages.js";
import { newRows } from "./new-rows.js";
import { review } from "./review.js";
import { editSettings, modelOf, runActions, titleOf } from "./runs.js";
import { findTable, nameOf } from "./tables.js";
import { settingsInWords } from "./wording.js";

const isUnfinished = (job) => ["queued", "running"].includes(job.state);

export async function runPage(place, signal) {
  const job = await getJob(place.run);
  const dataset = await findTable(job.dataset_id);
  const runs = dataset ? { table: dataset.id, view: "runs" } : {};
  const head = pageHead({
    above: [h("a", { href: "#" }, "Tables"), dataset && [" / ", h("a", { href: href({ table: dataset.id }) }, nameOf(dataset)), " / ", h("a", { href: href(runs) }, "Runs")]],
    title: titleOf(job, dataset),
    facts: [job.spec.target && modelOf(job), when(job.created_at)].filter(Boolean).join(" · "),
    actions: runActions(job, dataset, () => go(runs)),
  });
  if (isUnfinished(job)) return [head, progress(job, signal)];
  if (job.state !== "succeeded") {
    const cause = job.error ? errorBox({ ...job.error, lead: "The run failed." }, { dataset }) : soft("The run was cancelled.");
    return [head, h("section", {}, cause, dataset && button("Change the settings", () => editSettings(job), "primary"))];
  }
  const views = {
    report: ["Report", () => report(job, dataset)],
    data: ["Cleaned data", () => review(job, dataset, place)],
    new: ["New rows", () => newRows(job, dataset, place, signal)],
    name: ["Use it elsewhere", () => namingForm(job)],
  };
  const view = Object.hasOwn(views, place.view) ? place.view : job.spec.target ? "report" : "data";
  const links = Object.entries(views).map(([key, [label]]) => [label, href({ run: job.id, view: key }), key === view]);
  return [head, tabs("This run", links), await views[view][1]()];
}

function progress(job, signal) {
  const bar = h("progress", { "aria-label": "Fits done" });
  const status = h("span", { className: "soft" });
  const problem = h("div");
  const cancel = () => load(problem, "", () => send(pathTo("jobs", job.id, "cancel"), { method: "POST" }).then(() => null));
  async function follow() {
    while (isUnfinished(job)) {
      Object.assign(bar, { max: job.progress.total, value: job.progress.done });
      status.textContent = job.state === "queued" ? "Waiting for a worker…" : `${counted(job.progress.done, "fit")} done, of at most ${job.progress.total}`;
      try {
        job = await getJob(job.id, { query: { wait: 0.5 }, signal });
        fill(problem);
      } catch (error) {
        if (!error.isPassing) break;
        fill(problem, soft("The service does not answer. Trying again…"));
        await new Promise((resolve) => setTimeout(resolve, 2000));
      }
    }
    if (!signal.aborted) reload();
  }
  follow();
  const hint = soft("You can leave this page. The run goes on, and is listed under its table.");
  return h("section", {}, h("h2", {}, "Running"), h("div", { className: "buttons" }, bar, status, button("Cancel", cancel)), hint, problem);
}

// `files` holds [label, path, request]. Of several, the first is the main one. An error shows under the buttons.
export function downloads(...files) {
  const problem = h("div");
  const save = ([label, path, request], n) => button(label, () => load(fill(problem), "Preparing the file…", () => download(path, request)), n || files.length === 1 ? "" : "primary");
  return [h("div", { className: "buttons" }, files.map(save)), problem];
}

function report(job, dataset) {
  const path = pathTo("jobs", job.id, "report");
  const frame = loading("Writing the report…", async () => reportFrame(await (await send(path)).text()));
  const suggestions = dataset ? advice(job, dataset) : [];
  return [
    suggestions.length > 0 && h("section", { "aria-label": "What to try next" }, suggestions),
    h("section", { className: "report", "aria-label": "The report" }, downloads(["Download the report", path, { query: { download: true } }]), frame),
  ];
}

// The frame grows with its content, so the page has only one scroll bar. The sandbox still forbids scripts.
function reportFrame(html) {
  const onload = () => {
    const page = frame.contentDocument;
    showSettingsInWords(page);
    const fit = () => (frame.style.height = `${Math.ceil(page.documentElement.getBoundingClientRect().height)}px`);
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(page.documentElement);
    // A link within the report would otherwise resolve against the workbench's address.
    page.addEventListener("click", (event) => {
      const target = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1);
      if (target === undefined) return;
      event.preventDefault();
      page.getElementById(decodeURIComponent(target))?.scrollIntoView();
    });
  };
  const frame = h("iframe", { title: "The report", sandbox: "allow-same-origin", srcdoc: html, onload });
  return frame;
}

// The report gives settings as JSON, for those who write a spec. Here they are named as in the form.
function showSettingsInWords(page) {
  for (const code of page.querySelectorAll("code, .plain > pre")) {
    const text = settingsInWords(code.textContent);
    if (text) code.replaceWith(h("i", {}, text));
  }
}

function advice(job, dataset) {
  const { warnings, bias_variance: parts } = job.result;
  // A run's fixes already include its own settings, so each key replaces the spec's.
  const apply = (label, fix) => fix && button(label, () => editSettings(job, { ...job.given_spec, ...fix }, job.given_spec));
  const fixable = warnings.filter((notice) => notice.severity === "serious" || (notice.severity === "warning" && notice.fix));
  const trials = (parts?.diagnosis?.trials ?? []).slice(0, 2).map((trial, n) => {
    const gain = Math.round(100 * (1 - trial.loss / parts.diagnosis.validation_error));
    return noticeRow("advice", `${parts.diagnosis.advice[n].split(":")[0]}: on the same folds, that lowered the loss by ${gain}%.`, apply("Try it", trial.change));
  });
  return [...fixable.slice(0, 3).map((notice) => noticeRow(notice.severity, notice.message, apply("Apply the fix", notice.fix), { dataset })), ...trials];
}
