// The spec that is being edited for a table. It is kept for each browser tab, so two tabs do not overwrite each other.

import { ask, pathTo } from "./api.js";
import { debounced } from "./dom.js";
import { isObject, methodsOf, offersNull, specFields, takesList } from "./schema.js";

const ABOUT_THE_TARGET = ["task", "positive_label", "threshold", "costs", "target_transform", "balance", "prediction_range"];
const NEEDING_A_TARGET = ["model", "search", "learning_curve", "score_by"];

const storageKey = (datasetId) => `foldwise.draft.${datasetId}`;

export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export const storedDraft = (datasetId) => JSON.parse(sessionStorage.getItem(storageKey(datasetId)));

// `before` is the spec that this one replaces, so that the page can show what changed and offer to undo it.
export function storeDraft(datasetId, spec, before) {
  sessionStorage.setItem(storageKey(datasetId), JSON.stringify({ spec, before }));
}

// Drops the keys that ask for the default, and makes every step a list of rules, as the form shows it.
export function tidy(spec) {
  const entries = Object.entries(spec).map(([key, value]) => {
    const schema = specFields()[key] ?? {};
    if (value === null) return [key, offersNull(schema) ? null : undefined];
    return [key, isObject(value) && methodsOf(schema).length && takesList(schema) ? [value] : value];
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

// Events: "change" after any edit, "replace" when the form has to be built again, and "preview" when the service has
// tried the spec, after which `preview` has the last result and `error` the problem, if there is one. `refusal` is why the
// spec was not run. It outlasts a preview, which only reports a failed expectation, and ends with the next edit.
export class Draft extends EventTarget {
  preview = null;
  error = null;
  refusal = null;
  #request = new AbortController();
  #previewSoon = debounced(() => this.#tryIt());

  constructor(dataset, spec, signal) {
    super();
    Object.assign(this, { dataset, spec: tidy(spec), signal });
    signal.addEventListener("abort", () => this.#request.abort());
    this.#tryIt();
  }

  // Calls the listener now, and on each of these events.
  watch(events, listener) {
    for (const event of events.split(" ")) this.addEventListener(event, listener);
    listener();
  }

  columns = () => [...this.dataset.columns.map((column) => column.name), ...Object.keys(this.spec.derive ?? {})];

  set(changes) {
    this.spec = tidy({ ...this.spec, ...changes });
    this.refusal = null;
    storeDraft(this.dataset.id, this.spec);
    this.#request.abort();
    this.#previewSoon();
    this.dispatchEvent(new Event("change"));
  }

  replace(spec, { isAnnounced = true } = {}) {
    const before = isAnnounced ? this.spec : null;
    this.spec = {};
    this.set(spec);
    this.dispatchEvent(new CustomEvent("replace", { detail: before }));
  }

  refuse(error) {
    this.refusal = error;
    this.dispatchEvent(new Event("preview"));
  }

  #report(error) {
    this.error = error;
    this.dispatchEvent(new Event("preview"));
  }

  async #tryIt() {
    if (this.signal.aborted) return;
    const { signal } = (this.#request = new AbortController());
    try {
      this.preview = await ask(pathTo("datasets", this.dataset.id, "preview"), { body: { spec: this.spec }, signal });
      this.#report(null);
    } catch (error) {
      if (!signal.aborted) this.#report(error);
    }
  }
}

function union(known = [], added = []) {
  const items = [known].flat();
  return [...items, ...[added].flat().filter((item) => !items.some((each) => isSame(each, item)))];
}

function mergedColumns(known = {}, added) {
  const merged = Object.entries(added).map(([name, options]) => {
    const values = options.missing_values && { missing_values: union(known[name]?.missing_values, options.missing_values) };
    return [name, { ...known[name], ...options, ...values }];
  });
  return { ...known, ...Object.fromEntries(merged) };
}

// The profile does not know the user's settings, so its fixes are merged into them.
export function withFix(spec, fix) {
  const next = { ...spec, ...fix };
  for (const key of ["clean", "expect"]) if (fix[key]) next[key] = union(spec[key], fix[key]);
  if (fix.derive) next.derive = { ...spec.derive, ...fix.derive };
  if (fix.columns) next.columns = mergedColumns(spec.columns, fix.columns);
  if (fix.columns && spec.features) {
    const kept = spec.features.filter((name) => !["ignore", "id"].includes(fix.columns[name]?.role));
    next.features = kept.length ? kept : undefined;
  }
  // Another strategy may not allow the old one's other settings.
  if (fix.split) next.split = { ...(fix.split.strategy ? { folds: spec.split?.folds, test_size: spec.split?.test_size } : spec.split), ...fix.split };
  return tidy(next);
}

// A column that already has a rule of some method keeps that rule.
export function withExpectations(spec, rules) {
  const subject = ({ method, columns, formula }) => JSON.stringify([method, columns, formula]);
  const known = new Set(spec.expect?.map(subject));
  const added = rules.filter((rule) => !known.has(subject(rule)));
  return added.length ? withFix(spec, { expect: added }) : spec;
}

// The spec for another target, or for none. The settings that describe the previous target go.
export function withTarget(spec, target) {
  const dropped = [...ABOUT_THE_TARGET, ...(target ? [] : NEEDING_A_TARGET)];
  const kept = Object.fromEntries(Object.entries(spec).filter(([key]) => !dropped.includes(key)));
  if (!target && spec.split?.stratify) kept.split = { ...spec.split, stratify: undefined };
  if (target && !spec.target) kept.search = { auto: true };
  return tidy({ ...kept, target });
}

// As a fix, but a step that the user has set stays as it is.
export function withSuggestion(spec, suggested) {
  const isMerged = (key) => ["clean", "columns", "derive", "split"].includes(key);
  return withFix(spec, Object.fromEntries(Object.entries(suggested).filter(([key]) => isMerged(key) || !(key in spec))));
}
