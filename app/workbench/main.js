import { forgetKey, hasKey } from "./api.js";
import { $, attempt } from "./dom.js";
import { startPredicting } from "./predict.js";
import { showRuns, startRuns } from "./runs.js";
import { loadSchema } from "./schema.js";
import { showSpec, startSpec } from "./spec.js";
import { forgetAll } from "./state.js";
import { startTable } from "./table.js";

// A file that misses its drop zone would otherwise replace the page.
window.ondragover = window.ondrop = (event) => event.preventDefault();

$("forget-key").hidden = !hasKey();
$("forget-key").onclick = () => {
  forgetKey();
  forgetAll();
  location.reload();
};

await attempt("start", "", async () => {
  await loadSchema();
  startSpec();
  startRuns();
  startPredicting();
  await startTable((dataset) => {
    showSpec(dataset);
    showRuns();
  });
});
document.body.dataset.ready = "";
