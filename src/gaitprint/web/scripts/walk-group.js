// One group of a clip's walks, with the form that names its checked walks.

import { runAction } from "actions";
import { createAlert, createButton, createElement, createHint, createNameField, replaceContent } from "dom";
import { formatCount, formatDecision, formatOffset } from "format";

const MIN_DISPLAYED_CHANCE = 0.001;

const isEnrolled = (walk) => Boolean(walk.enrolled_as);

// The element and its form outlive updates of the result, so that typing in the form is not interrupted.
export class WalkGroup {
  #card;
  #group;
  #header = createElement("div");
  #thumbnails = createElement("div", { className: "thumbnails" });
  #suggestions = createElement("span", { className: "suggestions" });
  // It follows the field, so that it never takes the position of "Add to" under the pointer.
  #exclusion = createElement("span", { className: "suggestions" });
  #fieldLabel = createElement("span");
  #nameField = createNameField();
  #errorElement = createAlert();
  #scores = createElement("div");
  #form = createElement("form", { className: "actions" }, this.#suggestions,
    createElement("span", { className: "field" }, createElement("label", { className: "field" }, this.#fieldLabel, this.#nameField), createElement("button", {}, "Enrol")),
    this.#exclusion);
  element = createElement("section", { className: "walk-group", tabIndex: -1 }, this.#header, this.#thumbnails, this.#form, this.#errorElement, this.#scores);

  // `card` is the `ClipCard` that shows the group.
  constructor(card) {
    this.#card = card;
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#enrollWalks(() => ({ name: this.#nameField.value, walks: this.#getSelectedWalkNumbers() }));
    };
  }

  get walkNumbers() {
    return this.#group.walks.map((walk) => walk.walk);
  }

  // Show `group`, an entry of a clip result's `people`.
  update(group, showNumber) {
    this.#group = group;
    const id = `${this.#card.id}-${group.walks[0].walk}`;
    const matchedName = group.name ?? group.possibly;
    const suggestedName = matchedName ?? group.split_from;
    const hasUnenrolledWalk = !group.walks.every(isEnrolled);
    this.element.ariaLabel = `Person ${group.number}`;
    this.#fieldLabel.textContent = matchedName ? "Someone else:" : "Who is this?";
    replaceContent(this.#header,
      createElement("h3", { className: group.name ? "identified" : "unknown" }, showNumber && `${group.number}. `, formatDecision(group)),
      createHint(describeDecision(group)),
      createHint(describeSelection(group)));
    replaceContent(this.#thumbnails, group.walks.map((walk) => this.#renderWalk(walk)));
    replaceContent(this.#suggestions,
      suggestedName && hasUnenrolledWalk && createButton(`Add to ${suggestedName}`, () => this.#addToSubject(suggestedName), { id: `add-${id}` }));
    replaceContent(this.#exclusion, matchedName && createButton(`Not ${matchedName}`, () => this.#excludeSubject(matchedName), { id: `exclude-${id}` }));
    replaceContent(this.#scores, group.candidates.length > 0 && !group.walks.some(isEnrolled) && renderScores(id, group));
  }

  #renderWalk(walk) {
    const checkbox = createElement("input", { id: `select-${this.#card.id}-${walk.walk}`, type: "checkbox", checked: walk.selected });
    checkbox.onchange = () => {
      walk.selected = checkbox.checked;
      this.#card.saveSelection(walk);
    };
    const status = walk.enrolled_as ? `enrolled as ${walk.name}` : walk.name ? `matches ${walk.name}` : formatDecision(walk);
    return this.#card.renderThumbnail(walk,
      createElement("label", {}, checkbox, `walk ${walk.walk}`),
      createElement("span", {}, formatOffset(walk.start_s)),
      createElement("span", { className: `walk-status ${walk.name ? "identified" : "unknown"}`, title: status }, status));
  }

  // Return the numbers of the checked walks. If there is none, return all if `defaultsToAll`, or else throw an error.
  #getSelectedWalkNumbers(defaultsToAll = this.#group.walks.length === 1) {
    const walkNumbers = this.#group.walks.filter((walk) => walk.selected).map((walk) => walk.walk);
    if (!walkNumbers.length && !defaultsToAll) throw new Error("Tick at least one walk first.");
    return walkNumbers.length ? walkNumbers : this.walkNumbers;
  }

  #addToSubject(name) {
    const { walks } = this.#group;
    this.#enrollWalks(() => ({ name, walks: this.#getSelectedWalkNumbers(walks.length === 1 || walks.some(isEnrolled)) }));
  }

  #enrollWalks(readInput) {
    this.#runEdit("Not enrolled", readInput, async (input, insist) => {
      await this.#card.sendEdit("PUT", "name", { ...input, insist, move: true });
      if (this.#nameField.value === input.name) this.#nameField.value = "";
    });
  }

  #excludeSubject(name) {
    const readInput = () => ({ name, walks: this.#getSelectedWalkNumbers() });
    this.#runEdit("Not changed", readInput, (input) => this.#card.sendEdit("PUT", "exclusion", input));
  }

  #runEdit(errorPrefix, readInput, submit) {
    runAction({ container: this.#form, errorElement: this.#errorElement, errorPrefix, readInput, submit });
  }
}

function describeDecision({ name, possibly, split_from, reason, advice, chance, candidates, walks }) {
  if (name) {
    const enrolledCount = walks.filter(isEnrolled).length;
    const matchedCount = walks.length - enrolledCount;
    if (!enrolledCount) return `Matches ${name}.`;
    const matchedText = matchedCount ? ` ${formatCount(matchedCount, "more matches", "more match")} ${name}.` : "";
    return `${formatCount(enrolledCount, "walk")} enrolled as ${name}.${matchedText}`;
  }
  if (!candidates.length) return "Nobody is enrolled yet. Type their name to enrol them.";
  if (possibly) return `Close to ${possibly}, but not enough for a name: ${reason}.${advice ? ` Tip: ${advice}.` : ""}`;
  if (chance === null) return `Not named: ${reason}.`;
  const splitText = split_from ? ` Was grouped with ${split_from}, but clothes alone never give a name.` : "";
  return `Matches nobody who is enrolled.${splitText}`;
}

function describeSelection({ walks }) {
  if (walks.length === 1) return "";
  if (walks.every(isEnrolled)) return "To correct a walk, tick it.";
  if (walks.some(isEnrolled)) return "Add all that match, or tick the walks to add or correct.";
  if (walks.some((walk) => !walk.sure)) return "Walks that only their clothes put here start unticked. Tick them if they are the same person.";
  return "Untick any walk that is someone else.";
}

function renderScores(id, { chance, candidates }) {
  const percentText = chance < MIN_DISPLAYED_CHANCE ? `Under ${100 * MIN_DISPLAYED_CHANCE}` : (100 * chance).toFixed(1);
  return createElement("details", { id: `scores-${id}` }, createElement("summary", { id: `scores-summary-${id}` }, "details"),
    chance !== null && createHint(`${percentText}% of strangers' walks would match someone here as well. A name needs 1% or less.`),
    createHint(`Scores, higher for more alike: ${candidates.map(({ name, score }) => `${name} ${score.toFixed(2)}`).join(", ")}.`));
}
