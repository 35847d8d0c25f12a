// Named models: giving a run's pipeline a name, its versions, going back, and the call that uses it.

import { go, href, reload } from "./address.js";
import { ask, getJob, hasKey, pathTo, send } from "./api.js";
import { askToDelete, openDialog } from "./dialogs.js";
import { button, contains, fill, h, pageHead, rowAction, searchBox, snippet, soft, when } from "./dom.js";
import { plainTable } from "./grid.js";
import { errorBox, loading } from "./messages.js";
import { downloads } from "./run.js";
import { mainScores, titleOf } from "./runs.js";
import { curlCommand } from "./setup.js";
import { findTable, nameOf } from "./tables.js";

export async function namingForm(job) {
  const { items } = await ask("v1/pipelines");
  const suggestion = (job.spec.target ?? job.name ?? "").replace(/\.\w+$/, "").replace(/[^A-Za-z0-9]+/g, "-").replace(/^-|-$/g, "").toLowerCase();
  const name = h("input", { value: suggestion.slice(0, 100), required: true, maxLength: 100, pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*", title: "Letters, digits, and . _ -" });
  name.setAttribute("list", "model-names");
  const effect = h("small", { role: "status" });
  const problem = h("div");
  name.oninput = () => {
    const taken = items.find((item) => item.name === name.value);
    fill(effect, taken ? `Version ${taken.version} of this name is in use. This run will replace it, and you can go back.` : "Letters, digits, and . _ -");
    fill(problem);
  };
  name.oninput();
  const save = (force) => send(pathTo("pipelines", name.value), { method: "PUT", query: { force }, body: { job_id: job.id } }).then(
    () => go({ model: name.value }),
    (error) => fill(problem, errorBox(error), error.code === "breaking_change" && button("Replace it anyway", () => save(true), "danger")),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    save(false);
  };
  const known = h("datalist", { id: "model-names" }, items.map((item) => h("option", { value: item.name })));
  const form = h("form", { className: "naming", onsubmit }, h("label", { className: "field" }, "Name", name), h("button", { className: "primary" }, "Save under this name"), effect, known);
  const exportButton = downloads(["Download the pipeline", pathTo("jobs", job.id, "pipeline"), { query: { download: true } }]);
  return [
    h("section", {}, h("h2", {}, "Give it a name"), soft("Other programs call it by this name. A later run can take over the name without any change to them."), form, problem),
    h("section", {}, h("h2", {}, "Take it with you"), soft("One JSON file holds all that the run learned. The Python package and the command line use it with no server."), exportButton),
  ];
}

export async function modelsPage() {
  const { items } = await ask("v1/pipelines");
  const head = pageHead({ title: "Models", facts: "Runs that have a name, so that other programs can call them." });
  if (!items.length) return [head, h("section", {}, soft("No model has a name yet. Open a run, and choose “Use it elsewhere”."))];
  const list = h("div");
  const row = (item) => [h("a", { href: href({ model: item.name }) }, item.name), `Version ${item.version}`, when(item.updated_at)];
  const show = (search) => fill(list, plainTable("Models", ["Name", "In use", "Since"], items.filter((item) => contains(item.name, search)).map(row)));
  show("");
  return [head, h("section", {}, h("div", { className: "row" }, h("h2", {}, "Your models"), searchBox("Search the models", show)), list)];
}

export async function modelPage({ model: name }) {
  const path = pathTo("pipelines", name);
  const { items } = await ask(`${path}/versions`);
  const current = items.find((item) => item.current);
  const useVersion = ({ version }) => {
    const work = () => send(path, { method: "PUT", body: { version } }).then(reload);
    openDialog(`Use version ${version}?`, soft(`Every caller of ${name} gets version ${version} at once, in place of version ${current.version}.`), { label: "Use it", work });
  };
  const row = (item) => [
    [`Version ${item.version} `, item.current && h("b", { className: "role target" }, "in use")],
    when(item.created_at),
    item.job_exists ? loading("", () => origin(item.job_id)) : item.job_id ? "A run that has been deleted" : "Imported",
    !item.current && rowAction(item.version < current.version ? "Go back" : "Use it again", `(version ${item.version})`, () => useVersion(item)),
  ];
  const remove = () => askToDelete(name, "All its versions will be deleted, and programs that call it will fail.", () => send(path, { method: "DELETE" }).then(() => go({ models: "all" })));
  return [
    pageHead({ above: h("a", { href: "#models" }, "Models"), title: name, facts: `Version ${current.version} has been in use since ${when(current.updated_at)}.`, actions: rowAction("Delete", name, remove) }),
    h("section", {}, h("h2", {}, "Call it"), loading("Loading…", () => calls(name, path, current))),
    h("section", {}, h("h2", {}, "Versions"), plainTable("Versions", ["Version", "Added", "From", ""], items.map(row))),
  ];
}

async function origin(jobId) {
  const job = await getJob(jobId);
  const dataset = await findTable(job.dataset_id);
  const { target } = job.spec;
  const title = titleOf(job, dataset);
  const facts = [dataset && nameOf(dataset), target && !title.includes(target) && `predicts ${target}`, target && mainScores(job)];
  return [h("a", { href: href({ run: jobId }) }, title), h("small", {}, facts.filter(Boolean).join(" · "))];
}

// The column that a version predicts, or nothing if it has no model. Its run is asked first, as a pipeline can be large.
async function predictedBy(version, path) {
  if (version.job_exists) {
    const { spec, result } = await getJob(version.job_id);
    return result.warnings.some((notice) => notice.code === "model_too_large") ? null : spec.target;
  }
  const { model, inputs } = await ask(path, { query: { version: version.version } });
  return model && inputs.find((column) => column.role === "target").name;
}

async function calls(name, path, version) {
  const target = await predictedBy(version, path);
  const hasModel = Boolean(target);
  const route = hasModel ? "predict?format=csv" : "transform?stage=cleaned&format=csv";
  const base = new URL(".", document.baseURI).href.replace(/\/$/, "");
  const python = [
    "import foldwise",
    "",
    `client = foldwise.Client(${JSON.stringify(base)}${hasKey() ? ", api_key=KEY" : ""})`,
    hasModel ? `predictions = client.predict("${name}", "new_rows.csv")` : `cleaned = client.transform("${name}", "new_rows.csv", stage="cleaned")`,
  ];
  const purpose = soft(hasModel ? `It predicts ${target}.` : "It cleans new rows, and predicts nothing.");
  return [purpose, snippet("With curl", curlCommand(`${path}/${route}`, "--data-binary @new_rows.csv")), snippet("In Python", python.join("\n"))];
}
