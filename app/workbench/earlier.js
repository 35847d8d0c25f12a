// What a table can take over from other tables: the settings of their runs, as when next month's file arrives.

import { href } from "./address.js";
import { ask } from "./api.js";
import { button, counted, folded, h, soft, when } from "./dom.js";
import { select } from "./fields.js";
import { noticeRow } from "./messages.js";
import { howRead } from "./reading.js";
import { modelOf, titleOf } from "./runs.js";
import { findTable, nameOf, runsOf } from "./tables.js";

const MOST_RUNS = 30;
const MOST_NAMESAKES = 5;

export async function earlierSettings(draft, isOpen) {
  const { items } = await ask("v1/jobs", { query: { same_columns_as: draft.dataset.id, limit: MOST_RUNS } });
  const jobs = items.filter((job) => job.state === "succeeded");
  if (!jobs.length) return null;
  const ids = [...new Set(jobs.map((job) => job.dataset_id))];
  const tables = new Map(await Promise.all(ids.map(async (id) => [id, await findTable(id)])));
  const text = (job) => {
    const table = tables.get(job.dataset_id);
    return [titleOf(job, table), table && nameOf(table), job.spec.target && modelOf(job), when(job.created_at)].filter(Boolean).join(" · ");
  };
  let [chosen] = jobs;
  const choice = select("Earlier run", jobs, chosen, (job) => (chosen = job), null, text);
  const build = () => [soft("These runs were on tables with the same columns."), h("div", { className: "buttons" }, choice, button("Use these settings", () => draft.replace(chosen.given_spec)))];
  return folded("Start from an earlier run", build, { open: isOpen });
}

// A file that was read again with other options is a table of its own. Dropping the file opens the first reading,
// which then points to the one that has the runs.
export async function namesakeWithRuns(dataset) {
  if (!dataset.name) return null;
  const { items } = await ask("v1/datasets", { query: { search: dataset.name, limit: MOST_NAMESAKES } });
  for (const other of items.filter((each) => each.name === dataset.name && each.id !== dataset.id)) {
    const jobs = await runsOf(other.id);
    const link = h("a", { href: href({ table: other.id, view: "runs" }) }, "Open that table");
    if (jobs.length) return noticeRow("info", `Another table with this name has ${counted(jobs.length, "run")}. It has ${howRead(other)}`, link);
  }
  return null;
}
