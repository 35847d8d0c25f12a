// The public API, and nothing else. Addresses are relative, so the page works under a proxy's prefix.

import { $, h } from "./dom.js";

const KEY = "foldwise.key";
let askingForKey = null;

export const hasKey = () => localStorage.getItem(KEY) !== null;

export function forgetKey() {
  localStorage.removeItem(KEY);
}

// Requests that are refused together share one question.
function askForKey() {
  askingForKey ??= new Promise((resolve) => {
    $("key-refused").hidden = !hasKey();
    $("key").value = "";
    $("key-dialog").onclose = () => {
      if ($("key").value && $("key").checkValidity()) localStorage.setItem(KEY, $("key").value.trim());
      $("forget-key").hidden = !hasKey();
      askingForKey = null;
      resolve();
    };
    $("key-dialog").showModal();
  });
  return askingForKey;
}

export async function send(path, { query = {}, body, method = body ? "POST" : "GET", signal } = {}) {
  const url = new URL(path, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    for (const each of [value ?? []].flat()) url.searchParams.append(name, each);
  }
  const key = localStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const isJson = body && !(body instanceof FormData);
  if (isJson) headers["Content-Type"] = "application/json";
  const response = await fetch(url, { method, headers, signal, body: isJson ? JSON.stringify(body) : body }).catch(() => {
    signal?.throwIfAborted();
    throw { detail: "The service did not answer, or the file could not be sent. Check both, and try again.", isPassing: true };
  });
  if (response.status === 401) {
    if (key === localStorage.getItem(KEY)) await askForKey();
    return send(path, { query, body, method, signal });
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The service answered with status ${response.status}.` }));
  throw { ...problem, isPassing: response.status >= 502 && response.status <= 504 };
}

export const ask = async (path, options) => (await send(path, options)).json();

export function asForm(file) {
  const form = new FormData();
  form.append("file", file);
  return form;
}

// Ids and names come from the address, so they are escaped.
export const pathTo = (kind, id, ...rest) => ["v1", kind, encodeURIComponent(id), ...rest].join("/");

export const getJob = (id, options = {}) => ask(pathTo("jobs", id), { ...options, query: { limit: 0, ...options.query } });

// A plain link could not carry the key.
export async function download(path, options) {
  const response = await send(path, options);
  const disposition = response.headers.get("content-disposition") ?? "";
  const encoded = /filename\*=utf-8''([^;]+)/i.exec(disposition);
  const name = encoded ? decodeURIComponent(encoded[1]) : /filename="([^"]+)"/.exec(disposition)?.[1];
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name ?? "download" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
