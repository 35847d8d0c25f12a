// Showing the service's errors and warnings. They are written for callers of the API, so they are put in the page's words.

import { counted, fill, folded, h, words } from "./dom.js";
import { rowNumber } from "./grid.js";
import { isSetting, readingOptions } from "./schema.js";
import { settingPath, settingsInWords } from "./wording.js";

const MOST_SHOWN = 4;
const REWORDINGS = [
  [/^Input should be a valid integer.*/, "Enter a whole number."],
  [/^Input should be a valid number.*/, "Enter a number."],
  [/^Input should be /, "This must be "],
  [/^(Field required|This key is required)\.?/, "Fill this in."],
  [/ Correct the cells, or send `on_invalid=missing` to fill them\./g, ""],
  [/ Send every input, with null where the value is unknown\./g, " Add every input column, and leave unknown values empty."],
  [/ Send it, with null where the value is unknown\./g, ""],
  [/ Use another name, or send `force=true` once the callers are ready\./, ""],
  [/ To choose the model too, add \{.*\}\./, ""],
  [/\bNull (skips|turns|gives)/g, "“none” $1"],
  [/\bNull makes it/, "An empty value makes it"],
  [/\b(send|upload with) (?=`\w+=)/g, "choose "],
  [/\b(Send|Upload with) (?=`\w+=)/g, "Choose "],
  [/`(\w+)=(\w+)` or `(\w+)`/g, "`$1=$2` or `$1=$3`"],
  [/^The method '\w+' needs (.*)/, (_, names) => `Fill in ${names.replaceAll("'", "`")}`],
  [/(?<!`)\{".*\}(?!`)/, (json) => (settingsInWords(json) ? `\`${json}\`` : json)],
];

// The service counts rows from 0. The page numbers them as the spreadsheet does.
function renumbered(text, dataset) {
  const renumber = (positions) => positions.replace(/\d+/g, (position) => rowNumber(dataset, Number(position)));
  // The first alternative skips a user's value in quotes.
  const listing = /(?<!\w)'.*?'(?!\w)|(\(rows? |In row |, row |far out: )(\d+(?:, \d+)*)/g;
  const replacement = (whole, lead, positions) => (lead ? (positions.includes(",") ? lead : lead.replace("rows", "row")) + renumber(positions) : whole);
  return text.replace(listing, replacement).replaceAll(", counted from 0", "");
}

// Text such as `header=5&last_row=9` becomes a button that reads the file with those options.
function optionsButton(piece, readWith) {
  const options = [...new URLSearchParams(piece)];
  if (!piece.includes("=") || !options.every(([name]) => name in readingOptions())) return null;
  const label = options.map(([name, value]) => `${words(name)}: ${{ true: "Yes", false: "No" }[value] ?? value}`).join(", ");
  if (!readWith) return h("b", {}, label);
  return h("button", { type: "button", className: "link", onclick: () => readWith(Object.fromEntries(options)) }, label);
}

function markedPiece(piece, readWith) {
  const keys = piece.split(".");
  const setting = keys.every(isSetting) ? settingPath(keys) : settingsInWords(piece);
  return optionsButton(piece, readWith) ?? (setting ? h("i", {}, setting) : h("code", {}, piece));
}

// `context` may have the `dataset` whose rows the text refers to, and `readWith`, which reads its file again.
export function sentence(text = "", { dataset, readWith } = {}) {
  const reworded = REWORDINGS.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), text);
  const pieces = (dataset ? renumbered(reworded, dataset) : reworded).split("`");
  return pieces.map((piece, n) => (n % 2 ? markedPiece(piece, readWith) : piece));
}

function placeOf({ pointer }) {
  const [root, ...keys] = pointer.split("/").slice(1);
  const named = keys.filter((key) => !/^\d+$/.test(key));
  return ["spec", "query"].includes(root) && named.length > 0 && keys[0] !== "expect" && h("b", {}, `${settingPath(named)}: `);
}

export function errorBox(error, context) {
  if (error instanceof Error && error.name !== "AbortError") reportError(error);
  const errors = error.errors ?? [];
  const line = (each) => [placeOf(each), sentence(each.message, context)];
  let content = sentence(error.detail ?? error.message, context);
  if (errors.length > 1) content = h("ul", {}, errors.map((each) => h("li", {}, line(each))));
  else if (errors.length && error.detail.startsWith("/")) content = line(errors[0]);
  return h("div", { className: "error", role: "alert" }, error.lead && h("b", {}, `${error.lead} `), content);
}

// Fills an element with the result of some work. It shows a status meanwhile, and the error if there is one.
// If it is called again for the same element, only the latest call counts.
export async function load(element, status, work, context) {
  const call = (element.latestCall = Symbol());
  const isEmpty = !element.hasChildNodes();
  if (status && isEmpty) fill(element, h("p", { className: "status", role: "status" }, status));
  element.setAttribute("aria-busy", true);
  const content = await Promise.resolve().then(work).catch((error) => errorBox(error, context));
  if (element.latestCall !== call) return;
  element.removeAttribute("aria-busy");
  fill(element, content);
}

export function loading(status, work, context) {
  const element = h("div");
  load(element, status, work, context);
  return element;
}

export function noticeRow(tone, message, action, context, tag = tone) {
  const label = h("span", { className: "tag" }, tag === "info" ? "note" : tag);
  return h("div", { className: `notice ${tone}` }, label, h("div", {}, sentence(message, context)), action);
}

// Notes are folded away, so that what needs attention stands alone.
export function noticeList(notices, context, actionFor = () => null) {
  const row = (notice) => noticeRow(notice.severity, notice.message, actionFor(notice), context);
  const urgent = notices.filter((notice) => notice.severity !== "info").slice(0, MOST_SHOWN);
  const others = notices.filter((notice) => !urgent.includes(notice));
  const summary = counted(others.length, urgent.length ? "more note" : "note");
  return [urgent.map(row), others.length > 0 && folded(summary, () => others.map(row))];
}
