// Building the page. Text is only ever added as text nodes, so users' cells and names cannot become markup.

export const $ = (id) => document.getElementById(id);

export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  fill(element, ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const soft = (...children) => h("p", { className: "soft" }, children);

export const button = (label, onclick, className = "") => h("button", { type: "button", className, onclick }, label);

// A small button in a row of a list. Its accessible name says which row it acts on.
export const rowAction = (label, subject, onclick) => h("button", { type: "button", className: "link", "aria-label": `${label} ${subject}`, onclick }, label);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const words = (key) => key.charAt(0).toUpperCase() + key.slice(1).replaceAll("_", " ");

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const contains = (text, part) => text.toLowerCase().includes(part.trim().toLowerCase());

export function number(value, digits = 4) {
  if (value === null || value === undefined) return "–";
  const isWhole = Math.abs(value) >= 10 ** digits;
  return value.toLocaleString("en", isWhole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

// Scores up to 1 get three decimals, so that they line up.
export const score = (value) => (value && Math.abs(value) <= 1 && Math.abs(value) >= 0.01 ? value.toFixed(3) : number(value));

export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : share > 0.999 && share < 1 ? ">99.9%" : `${(100 * share).toFixed(1)}%`);

export function debounced(work, milliseconds = 300) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(work, milliseconds, ...given);
  };
}

export function searchBox(label, onSearch, value = "") {
  return h("input", { type: "search", "aria-label": label, placeholder: label, value, oninput: (event) => onSearch(event.target.value) });
}

// A folded part whose content is built when it is first opened.
export function folded(summary, build, properties = {}) {
  const body = h("div", { className: "fold-body" });
  const ontoggle = () => element.open && !body.hasChildNodes() && fill(body, build());
  const element = h("details", { className: "fold", ontoggle, ...properties }, h("summary", {}, summary), body);
  return element;
}

// `links` holds [label, address, whether it is the current one].
export function tabs(label, links, className = "tabs") {
  const link = ([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent ? "page" : undefined }, text);
  return h("nav", { className, "aria-label": label }, links.filter(Boolean).map(link));
}

export function pageHead({ above, title, facts, actions }) {
  const text = h("div", {}, above && h("p", { className: "above" }, above), h("h1", { tabIndex: -1 }, title), facts && soft(facts));
  return h("div", { className: "page-head" }, text, actions && h("div", { className: "buttons" }, actions));
}

export function snippet(label, text) {
  const code = h("pre", { tabIndex: 0, role: "region", "aria-label": label }, text);
  const copy = async ({ target }) => {
    // Browsers offer the clipboard only on HTTPS and localhost. Elsewhere the text is selected instead.
    const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    if (!isCopied) getSelection().selectAllChildren(code);
    target.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  };
  return h("div", { className: "snippet" }, h("div", { className: "row" }, h("b", {}, label), rowAction("Copy", label, copy)), code);
}

export function dropZone(label, title, hint, take) {
  const onchange = () => {
    const [file] = input.files;
    input.value = ""; // or the same file could not be chosen again
    if (file) take(file);
  };
  const input = h("input", { type: "file", "aria-label": label, onchange });
  const zone = h("label", { className: "drop" }, input, h("b", {}, title), hint && h("span", { className: "soft" }, hint));
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    if (event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
  };
  return zone;
}
