// Part 4: predicting a file of new rows.

import { asForm, ask, download } from "./api.js";
import { $, attempt, counted, fill, h, noticeList, onFile, rowsTable } from "./dom.js";
import { current, remember } from "./state.js";

const SHOWN_ROWS = 15;
let lastFile = null;

export function startPredicting() {
  onFile($("predict-drop"), $("predict-file"), (file) => predict(file, "error"));
}

export function showPredicting(job) {
  $("predict").hidden = !job.spec.target;
  fill($("predict-error"));
  showPredictions();
}

const path = () => `v1/jobs/${current().jobId}/predict`;

async function predict(file, onInvalid) {
  lastFile = file;
  remember({ predictions: null });
  fill($("predictions"));
  await attempt("predict", `Predicting ${file.name}…`, async () => {
    const answer = await ask(path(), { query: { on_invalid: onInvalid }, body: asForm(file) }).catch((error) => {
      const onclick = () => predict(file, "missing");
      fill($("predictions"), error.code === "invalid_cell" && h("button", { onclick }, "Take those cells for missing"));
      throw error;
    });
    const { columns, total, warnings } = answer;
    remember({ predictions: { name: file.name, onInvalid, columns, total, warnings, data: answer.data.slice(0, SHOWN_ROWS) } });
    showPredictions();
  });
}

function showPredictions() {
  const shown = current().predictions;
  if (!shown) return fill($("predictions"));
  const save = () => {
    // A browser keeps no file over a reload.
    if (lastFile?.name !== shown.name) throw { detail: `Drop ${shown.name} here again to download its predictions.` };
    return download(path(), { query: { format: "csv", bom: true, on_invalid: shown.onInvalid }, body: asForm(lastFile) });
  };
  const facts = [
    `${counted(shown.total, "row")}${shown.total > SHOWN_ROWS ? `, of which these are the first ${SHOWN_ROWS}` : ""}.`,
    shown.columns.includes("lower") && "Nine in ten true values should lie between lower and upper.",
  ];
  fill(
    $("predictions"),
    h("p", {}, h("b", {}, shown.name), " ", h("span", { className: "soft" }, facts.filter(Boolean).join(" "))),
    rowsTable("Predictions", shown.columns, shown.data, { digits: 5 }),
    noticeList(shown.warnings),
    h("div", { className: "buttons" }, h("button", { className: "primary", onclick: () => attempt("predict", "", save) }, "Download the predictions")),
  );
}
