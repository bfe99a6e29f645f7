// The result of a clip: its timeline, its groups of walks, and the people who gave no usable walk.

import { createElement, createHint, replaceContent, syncChildren } from "dom";
import { formatCount, formatDecision, formatOffset, formatOffsetRange } from "format";
import { WalkGroup } from "walk-group";

const AXIS_TICK_COUNT = 4;

export class ClipResultView {
  #card;
  #groupViews = [];
  #overview = createElement("div");
  #groupList = createElement("div");
  #footer = createElement("div");
  element = createElement("div", {}, this.#overview, this.#groupList, this.#footer);

  // `card` is the `ClipCard` that shows the result.
  constructor(card) {
    this.#card = card;
  }

  update({ people: groups, unusable, tracks_without_walk: tracks, warnings }) {
    const isEmpty = !groups.length;
    replaceContent(this.#overview,
      isEmpty && warnings.map((warning) => createElement("p", { className: "message warning" }, `${warning}.`)),
      groups.length > 1 && [createHint(`${formatCount(groups.length, "person", "people")}. In doubt, walks are kept apart.`), this.#renderTimeline(groups)]);
    this.#groupViews = this.#assignGroupViews(groups);
    groups.forEach((group, index) => this.#groupViews[index].update(group, groups.length > 1));
    syncChildren(this.#groupList, this.#groupViews.map((view) => view.element));
    replaceContent(this.#footer,
      this.#renderSection("unusable", `${formatCount(unusable.length, "walk")} too poor to use`, isEmpty,
        unusable.map((walk) => this.#renderRejection(walk, `walk ${walk.walk}`, walk.warnings.at(-1)))),
      this.#renderSection("tracks", `${formatCount(tracks.length, "person", "people")} gave no walk`, tracks.length >= groups.length,
        tracks.map((track) => this.#renderRejection(track, "no walk", track.reason))),
      !isEmpty && this.#renderSection("warnings", formatCount(warnings.length, "note"), false,
        warnings.map((warning) => createElement("p", { className: "muted warning" }, `${warning}.`))));
  }

  // Return a view for each of `groups`. An existing view follows the group that has most of its walks.
  #assignGroupViews(groups) {
    const groupByWalkNumber = new Map(groups.flatMap((group) => group.walks.map((walk) => [walk.walk, group])));
    const viewByGroup = new Map();
    for (const view of this.#groupViews) {
      const walkNumbersByGroup = [...Map.groupBy(view.walkNumbers, (number) => groupByWalkNumber.get(number))];
      const [group] = walkNumbersByGroup.reduce((best, entry) => (entry[1].length > best[1].length ? entry : best));
      if (!viewByGroup.has(group) || view.element.contains(document.activeElement)) viewByGroup.set(group, view);
    }
    return groups.map((group) => viewByGroup.get(group) ?? new WalkGroup(this.#card));
  }

  #renderTimeline(groups) {
    const durationS = Math.max(...groups.flatMap((group) => group.walks.map((walk) => walk.end_s)));
    const renderBar = (walk) => createElement("span", {
      onclick: () => this.#card.play(walk),
      title: `walk ${walk.walk} at ${formatOffset(walk.start_s)}`,
      style: `left: ${(100 * walk.start_s) / durationS}%; width: ${(100 * (walk.end_s - walk.start_s)) / durationS}%`,
    });
    const renderLane = (title, content) => createElement("div", { className: "lane" }, createElement("span", {}, title), content);
    const ticks = Array.from({ length: AXIS_TICK_COUNT }, (_, index) =>
      createElement("span", { style: `width: ${100 / AXIS_TICK_COUNT}%` }, formatOffset((durationS * index) / AXIS_TICK_COUNT)));
    return createElement("div", { className: "timeline", ariaHidden: "true" },
      groups.map((group) => renderLane(`${group.number}. ${formatDecision(group)}`, createElement("div", { className: "bars" }, group.walks.map(renderBar)))),
      renderLane("", createElement("div", { className: "axis muted" }, ticks)));
  }

  // `target` is an unusable walk or a track without a walk.
  #renderRejection(target, label, reason) {
    return this.#card.renderThumbnail(target, createElement("b", {}, `${label}, ${formatOffsetRange(target)}`), createElement("span", {}, reason));
  }

  #renderSection(kind, summary, isOpen, items) {
    const id = `${kind}-${this.#card.id}`;
    return items.length > 0 && createElement("details", { id, open: isOpen },
      createElement("summary", { id: `summary-${id}` }, summary), createElement("div", { className: kind === "warnings" ? "" : "rejections" }, items));
  }
}
