// What a reload must not lose. Everything else is asked of the service again.

const STORED = "foldwise.workbench";

function stored() {
  try {
    return JSON.parse(localStorage.getItem(STORED)) ?? {};
  } catch {
    return {};
  }
}

// `tables` has, for each dataset's id: its `spec`, the `jobId` that is shown, the `runningId` and the `predictions`.
const state = { datasetId: null, tables: {}, ...stored() };

export const datasetId = () => state.datasetId;

export function current() {
  return (state.tables[state.datasetId] ??= { spec: {} });
}

export function remember(changes) {
  Object.assign(current(), changes);
  // Predictions are users' rows, and the only large part, so only the open table's are kept.
  for (const [id, table] of Object.entries(state.tables)) {
    if (id !== state.datasetId) delete table.predictions;
  }
  localStorage.setItem(STORED, JSON.stringify(state));
}

export function chooseDataset(id, spec) {
  state.datasetId = id;
  remember(spec ? { spec } : {});
}

export function forgetAll() {
  localStorage.removeItem(STORED);
}
