// One visit in the Visits view, with the controls that confirm, correct and clear its name.

import { requestConfirmation, runAction } from "actions";
import { callApi, fetchObjectUrl } from "api";
import { createAlert, createButton, createElement, createHint, createNameField, replaceContent } from "dom";
import { formatCount, formatDecision, formatDirection } from "format";
import { playExcerpt } from "playback";

const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
// Each picture is decoded from a recording. They load one at a time, so that they do not occupy every connection.
let pictureChain = Promise.resolve();

export class VisitRow {
  #visit;
  #path;
  #onChange;
  #renderedJson = "";
  #summary = createElement("div");
  #suggestions = createElement("span", { className: "suggestions" });
  #nameField = Object.assign(createNameField("Name"), { placeholder: "Type a name" });
  #errorElement = createAlert();
  #thumbnail = createButton("Play", () => playExcerpt(this, this.#formatTitle(), `${this.#path}/video`), { className: "thumbnail" });
  #form = createElement("form", { className: "actions" }, this.#suggestions, createElement("span", { className: "field" }, this.#nameField, createElement("button", {}, "Save")));
  element = createElement("section", { className: "visit", tabIndex: -1 }, this.#thumbnail, this.#summary, this.#form, this.#errorElement);

  // `onChange(description, undo)` is awaited after each edit, with an async function that reverses it or null.
  constructor(visitId, onChange) {
    this.#path = `visits/${visitId}`;
    this.#onChange = onChange;
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#setName(() => this.#nameField.value);
    };
    new IntersectionObserver((entries, observer) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      pictureChain = pictureChain.then(() => this.element.isConnected && this.#loadPicture());
    }).observe(this.element);
  }

  update(visit, showDate) {
    const json = JSON.stringify([visit, showDate]);
    if (json === this.#renderedJson) return;
    this.#renderedJson = json;
    this.#visit = visit;
    const id = `visit-${visit.visit_id}`;
    const suggestedName = visit.name ?? visit.possibly;
    const timeText = (showDate ? dateTimeFormat : timeFormat).format(new Date(visit.start_time));
    const durationS = Math.max(1, Math.round((new Date(visit.end_time) - new Date(visit.start_time)) / 1000));
    const facts = [visit.camera, durationS < 60 ? `${durationS}\u00a0s` : `${Math.round(durationS / 60)}\u00a0min`, visit.direction && formatDirection(visit.direction)];
    this.element.ariaLabel = `Visit ${visit.visit_id}`;
    this.#thumbnail.ariaLabel = `Play visit ${visit.visit_id}`;
    replaceContent(this.#summary,
      createElement("h4", { className: visit.name ? "identified" : "unknown" }, formatDecision(visit)),
      createElement("p", {}, createElement("time", { dateTime: visit.start_time }, timeText), `, ${facts.filter(Boolean).join(", ")}`),
      createHint(describeDecision(visit)));
    replaceContent(this.#suggestions,
      !visit.confirmed && suggestedName && createButton(`Confirm ${suggestedName}`, () => this.#setName(() => suggestedName), { id: `confirm-${id}` }),
      (!visit.confirmed || visit.name) && createButton(suggestedName ? "Clear the name" : "Nobody known", () => this.#setName(() => null), { id: `clear-${id}` }));
  }

  #formatTitle() {
    return `${this.#visit.camera}, ${dateTimeFormat.format(new Date(this.#visit.start_time))}`;
  }

  async #loadPicture() {
    try {
      const src = await fetchObjectUrl(`${this.#path}/picture`);
      this.#thumbnail.replaceChildren(createElement("img", { src, alt: "", onload: () => URL.revokeObjectURL(src) }));
      this.#thumbnail.classList.add("marked");
    } catch (error) {
      if (error.status === 404) Object.assign(this.#thumbnail, { textContent: "No video", disabled: true });
    }
  }

  #setName(readInput) {
    runAction({ container: this.#form, errorElement: this.#errorElement, errorPrefix: "Not saved", readInput, submit: (name, insist) => this.#saveName(name, insist) });
  }

  async #saveName(name, insist) {
    const previous = await callApi("GET", this.#path);
    // Undo enrolls the retained walks again, which is impossible once they have expired.
    const isErasure = name === null && previous.enrolled_walk_count > previous.retained_walk_count;
    const question = `This erases ${formatCount(previous.enrolled_walk_count, "enrolled walk")} of ${previous.name}, and cannot be undone.`;
    if (isErasure && !(await requestConfirmation(question, "Clear the name"))) return;
    const visit = await callApi("PUT", `${this.#path}/name`, { json: { name, insist } });
    if (this.#nameField.value === name) this.#nameField.value = "";
    const description = `Visit at ${timeFormat.format(new Date(visit.start_time))} ${visit.name ? `confirmed as ${visit.name}` : "marked as nobody known"}.`;
    await this.#onChange(description, isErasure ? null : () => restoreVisit(this.#path, previous));
  }
}

function restoreVisit(path, { confirmed, name, enrolled_walk_count }) {
  if (!confirmed) return callApi("DELETE", `${path}/name`);
  return callApi("PUT", `${path}/name`, { json: { name, enroll: enrolled_walk_count > 0, insist: true } });
}

function describeDecision({ name, possibly, confirmed, chance, reason, walk_count, enrolled_walk_count }) {
  if (confirmed && !name) return "Confirmed as nobody known.";
  if (confirmed) return enrolled_walk_count ? `Confirmed, with ${formatCount(enrolled_walk_count, "walk")} enrolled.` : "Confirmed.";
  if (name) return `Matches ${name}. Not confirmed yet.`;
  if (possibly) return `Close to ${possibly}, but not enough for a name.`;
  if (chance !== null) return "Matches nobody who is enrolled.";
  return `${walk_count ? "Not named" : "Gave no usable walk"}${reason ? `: ${reason}` : ""}.`;
}
