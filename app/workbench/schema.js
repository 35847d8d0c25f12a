// Reading the OpenAPI document, from which the form takes all of its choices.

import { ask } from "./api.js";
import { words } from "./dom.js";

const TITLES = {
  clean: "Repairs and mappings",
  derive: "Formulas",
  duplicates: "Duplicates",
  expect: "Expectations",
  impute: "Missing values",
  split: "Test split and folds",
  costs: "Costs of errors",
  power: "Skewed columns",
  scaler: "Scaling",
  encode: "Encoding",
  select: "Feature selection",
  balance: "Class balance",
  bias_variance: "Bias and variance",
};

let openapi;

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

export async function loadSchema() {
  openapi ??= await ask("openapi.json");
}

// The form's title for a key of the spec.
export const settingTitle = (key) => TITLES[key] ?? words(key);

let settingNames;

// Whether a word is the name of a reading option, or of a key anywhere in a spec.
export function isSetting(name) {
  const namesIn = (fields) => Object.entries(fields).flatMap(([key, schema]) => [key, ...objectsOf(schema).flatMap((each) => Object.keys(each.properties))]);
  settingNames ??= new Set(openapi ? namesIn({ ...specFields(), ...readingOptions() }) : []);
  return settingNames.has(name);
}

export const columnOptions = () => openapi.components.schemas.ColumnOptions.properties;

export const specFields = () => openapi.components.schemas.Spec.properties;

export function readingOptions() {
  const options = openapi.paths["/v1/datasets"].post.parameters.filter((option) => option.name !== "name");
  return Object.fromEntries(options.map((option) => [option.name, { description: option.description, ...option.schema }]));
}

// The plain alternatives of a schema, without references, unions and null.
export function variants(schema) {
  if (schema.$ref) return variants(openapi.components.schemas[schema.$ref.split("/").pop()]);
  const union = schema.anyOf ?? schema.oneOf;
  if (union) return union.flatMap(variants);
  return schema.type === "null" ? [] : [schema];
}

export const choicesOf = (schema) => variants(schema).flatMap((each) => each.enum ?? ("const" in each ? [each.const] : []));

export const objectsOf = (schema) => variants(schema).filter((each) => each.properties);

// Whether null is a choice of its own, as "no folds" is, and not just another way to ask for the default.
export const offersNull = (schema) => (schema.default ?? null) !== null && Boolean(schema.anyOf?.some((each) => each.type === "null"));

export const takesList = (schema) => variants(schema).some((each) => each.type === "array");

export const methodsOf = (schema) => objectsOf(schema).flatMap((each) => choicesOf(each.properties.method ?? {}));

// The fields that go with a method. A step's methods share one schema, in which `x-parameters` lists each one's.
export function fieldsOf(schema, method) {
  const object = objectsOf(schema).find((each) => !each.properties.method || choicesOf(each.properties.method).includes(method));
  if (!object) return {};
  const byMethod = object["x-parameters"] ?? {};
  const ofOtherMethods = Object.values(byMethod).flat().filter((name) => !byMethod[method]?.includes(name));
  return Object.fromEntries(Object.entries(object.properties).filter(([name]) => name !== "method" && !ofOtherMethods.includes(name)));
}
