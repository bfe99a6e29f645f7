// The bar that describes the latest step and undoes it.

import { runAction } from "actions";
import { requestRefresh } from "api";
import { announceStatus, createAlert, createButton, createElement } from "dom";

export class UndoBar {
  #description = createElement("span");
  #errorElement = createAlert();
  #button = createButton("Undo", () => this.#undoStep());
  #step = null;
  element = createElement("div", { className: "undo-bar", hidden: true }, this.#description, this.#button, this.#errorElement);

  // Show `step`, which has a `description` and an async function `undo`. Null hides the bar.
  showStep(step) {
    if (!step && this.element.contains(document.activeElement)) this.element.closest("[tabindex]").focus({ preventScroll: true });
    if (step?.description !== this.#step?.description) this.#errorElement.replaceChildren();
    this.#step = step;
    this.#description.textContent = step?.description ?? "";
    this.element.hidden = !step;
  }

  #undoStep() {
    const { description, undo } = this.#step;
    const submit = async () => {
      await undo();
      announceStatus(`Undone: ${description}`);
    };
    runAction({ container: this.element, errorElement: this.#errorElement, errorPrefix: "Not undone", submit });
  }
}

// A history that is kept in this tab, for steps that can be reversed with an ordinary request.
export class UndoHistory {
  #steps = [];
  #bar = new UndoBar();
  element = this.#bar.element;

  pushStep(description, undo) {
    announceStatus(description);
    this.#steps.push({ description, undo: () => this.#popStep(undo) });
    this.#bar.showStep(this.#steps.at(-1));
  }

  clear() {
    this.#steps = [];
    this.#bar.showStep(null);
  }

  async #popStep(undo) {
    const step = this.#steps.at(-1);
    await undo();
    this.#steps = this.#steps.filter((other) => other !== step);
    this.#bar.showStep(this.#steps.at(-1) ?? null);
    requestRefresh();
  }
}
