// User actions that call the server: their busy state, errors, confirmations and double clicks.

import { createButton, getElement } from "dom";
import { formatError } from "format";

// Run `submit(input, force)` with `container` marked as busy, unless it is busy already.
// `readInput` returns the JSON-serializable input, or throws an error for the user. A failure is shown in
// `errorElement` after `errorPrefix`, with a retry button if it can be overridden. The retry reads the input again,
// and sets `force` only if it equals `warnedInputJson`, because the user has not been warned about any other.
export async function runAction(action, warnedInputJson = null) {
  const { container, errorElement, errorPrefix, submit, readInput = () => null } = action;
  if (container.ariaBusy === "true") return;
  if (errorElement.contains(document.activeElement)) errorElement.closest("[tabindex], dialog").focus({ preventScroll: true });
  errorElement.replaceChildren();
  container.ariaBusy = "true";
  let inputJson;
  try {
    const input = readInput();
    inputJson = JSON.stringify(input);
    await submit(input, inputJson === warnedInputJson);
  } catch (error) {
    errorElement.append(`${formatError(error, errorPrefix)} `);
    if (error.isOverridable) errorElement.append(createButton("Go on anyway", () => runAction(action, inputJson)));
    errorElement.scrollIntoView({ block: "nearest" });
  } finally {
    container.ariaBusy = null;
  }
}

let resolveConfirmation = null;

// Show `question` in a modal dialog, and return whether the user pressed the button labeled `confirmLabel`.
export function requestConfirmation(question, confirmLabel) {
  const dialog = getElement("confirm-dialog");
  // `close` is dispatched asynchronously, so the previous question's event can arrive after this one is shown.
  resolveConfirmation?.(dialog.returnValue === "confirmed");
  getElement("confirm-question").textContent = question;
  getElement("confirm-button").textContent = confirmLabel;
  dialog.returnValue = "";
  dialog.showModal();
  dialog.onclose = () => {
    if (dialog.open) return;
    getElement("confirm-question").textContent = "";
    resolveConfirmation(dialog.returnValue === "confirmed");
  };
  return new Promise((resolve) => (resolveConfirmation = resolve));
}

// The first click of a double click can put another control under the pointer, so the second must not activate one.
let firstClickTarget = null;
addEventListener("click", (event) => {
  if (event.detail === 1) firstClickTarget = event.target;
  if (event.detail > 1 && (event.target.closest("button") || event.target !== firstClickTarget)) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
