// Modal dialogs: renaming, confirming a delete, and any other content.

import { send } from "./api.js";
import { $, button, fill, h, soft } from "./dom.js";
import { errorBox } from "./messages.js";

// `action` is the main button's label and work. The dialog closes once that work has succeeded.
export function openDialog(title, content, { label = "Done", work, isDangerous, className } = {}) {
  const problem = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await work?.();
      dialog.close();
    } catch (error) {
      fill(problem, errorBox(error));
    }
  };
  const cancel = work && button("Cancel", () => dialog.close());
  const buttons = h("div", { className: "buttons end" }, cancel, h("button", { className: isDangerous ? "danger" : "primary" }, label));
  const form = h("form", { onsubmit }, h("h2", {}, title), content, problem, buttons);
  const dialog = h("dialog", { className, "aria-label": title, onclose: () => dialog.remove() }, form);
  $("page").append(dialog);
  dialog.showModal();
  return dialog;
}

export function askToRename(noun, path, current, afterwards) {
  const input = h("input", { value: current, required: true, maxLength: 200 });
  const work = () => send(path, { method: "PATCH", body: { name: input.value } }).then(afterwards);
  openDialog(`Rename the ${noun}`, h("label", { className: "field" }, "Name", input), { label: "Rename", work });
  input.select();
}

export function askToDelete(name, consequence, work) {
  openDialog(`Delete ${name}?`, soft(`${consequence} This cannot be undone.`), { label: "Delete", work, isDangerous: true });
}
