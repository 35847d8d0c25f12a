// The router. The address says what is shown, and everything else is fetched from the service.

import { address, isReload } from "./address.js";
import { forgetKey, hasKey } from "./api.js";
import { $, fill, h } from "./dom.js";
import { errorBox } from "./messages.js";
import { modelPage, modelsPage } from "./models.js";
import { runPage } from "./run.js";
import { loadSchema } from "./schema.js";
import { tablePage } from "./table.js";
import { tablesPage } from "./tables.js";

let shown = null;
let leaving = new AbortController();

function pageFor(place) {
  if (place.run) return runPage;
  if (place.table) return tablePage;
  if (place.model) return modelPage;
  return "models" in place ? modelsPage : tablesPage;
}

function failedPage(error) {
  const isGone = error.status === 404;
  const title = h("h1", { tabIndex: -1 }, isGone ? "This is no longer here" : "This page could not be opened");
  const cause = isGone ? h("p", { className: "soft" }, "It may have been deleted, or belong to another API key.") : errorBox(error);
  return h("section", {}, title, cause, h("a", { href: "#" }, "See your tables"));
}

// Each page is built from new elements, so an answer that arrives late can only change a page that is no longer shown.
async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const place = address();
  $("page").setAttribute("aria-busy", true);
  const content = await loadSchema().then(() => pageFor(place)(place, signal)).catch(failedPage);
  if (signal.aborted) return;
  fill($("page"), content);
  $("page").removeAttribute("aria-busy");
  const title = $("page").querySelector("h1");
  document.title = `${title.textContent} · foldwise`;
  const isModels = "models" in place || "model" in place;
  $("to-models").ariaCurrent = isModels ? "page" : null;
  $("to-tables").ariaCurrent = isModels ? null : "page";
  if (shown) moveFocus(shown, place, title);
  shown = place;
}

function moveFocus(from, to, title) {
  const isSameRecord = ["table", "run", "model"].every((key) => from[key] === to[key]);
  const tab = isSameRecord && !isReload(from, to) && [...$("page").querySelectorAll("[aria-current=page]")].pop();
  if (!isSameRecord) window.scrollTo(0, 0);
  (tab || title).focus({ preventScroll: true });
}

// A file that misses its drop zone would otherwise replace the page.
window.ondragover = window.ondrop = (event) => event.preventDefault();
window.onhashchange = show;

$("forget-key").hidden = !hasKey();
$("forget-key").onclick = () => {
  forgetKey();
  sessionStorage.clear();
  location.replace(location.pathname);
};

await show();
document.body.dataset.ready = "";
