// The Visits view: the log that `gaitprint watch` keeps, as a review queue, by day or by person.

import { callApi, requestRefresh } from "api";
import { announceStatus, createElement, getElement, syncChildren } from "dom";
import { UndoHistory } from "undo";
import { VisitRow } from "visit-row";

const PAGE_SIZE = 30;
const MAX_VISITS_PER_REQUEST = 1000;
const EMPTY_MESSAGES = { review: "Nothing to review.", day: "No visits.", person: "No visits." };
const dayFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });
const filterForm = getElement("visit-filter");
const history = new UndoHistory();
let rows = new Map();
let visibleCount = PAGE_SIZE;
let requestCount = 0;

// Synchronize the view with the server, if it is visible.
export async function refreshVisits() {
  if (getElement("visits-view").hidden) return;
  const requestNumber = ++requestCount;
  const mode = filterForm.mode.value;
  filterForm.day.parentElement.hidden = mode !== "day";
  filterForm.subject.parentElement.hidden = mode !== "person";
  const visits = await fetchVisits(buildQuery(mode), visibleCount + 1);
  const isLogEmpty = !visits.length && !(await fetchVisits({}, 1)).length;
  if (requestNumber !== requestCount) return;

  getElement("more-visits").hidden = visits.length <= visibleCount;
  getElement("empty-log").hidden = !isLogEmpty;
  getElement("no-visits").textContent = visits.length || isLogEmpty ? "" : EMPTY_MESSAGES[mode];
  getElement("review-hint").hidden = mode !== "review" || !visits.length;
  renderVisits(visits.slice(0, visibleCount), mode !== "review");
}

// Offer `subjectIds`, and the names that only label a displayed visit, in the person filter.
export function updateSubjectOptions(subjectIds) {
  const select = filterForm.subject;
  const visitNames = rows.values().map(({ visit }) => visit.name).filter(Boolean);
  const names = [...new Set([...subjectIds, ...visitNames])];
  if (JSON.stringify([...select.options].map((option) => option.value)) === JSON.stringify([...names, ""])) return;
  const selectedName = filterForm.mode.value === "person" ? select.value : null;
  const createOption = (name) => new Option(name || "(unknown)", name, false, name === selectedName);
  select.replaceChildren(...[...names, ""].map(createOption));
}

function buildQuery(mode) {
  if (mode === "review") return { confirmed: false, order: "chance" };
  const { day, subject } = filterForm;
  if (mode === "person") return { order: "newest", ...(subject.value ? { name: subject.value } : { unknown: true }) };
  if (!day.value) return { order: "newest" };
  const start = new Date(`${day.value}T00:00`);
  const end = new Date(start.getFullYear(), start.getMonth(), start.getDate() + 1);
  return { order: "newest", since: start.toISOString(), until: end.toISOString() };
}

async function fetchVisits(query, maxCount) {
  const visits = [];
  for (let offset = 0; offset < maxCount && visits.length === offset; offset += MAX_VISITS_PER_REQUEST) {
    const limit = Math.min(maxCount - offset, MAX_VISITS_PER_REQUEST);
    visits.push(...(await callApi("GET", "visits", { query: { ...query, limit, offset } })));
  }
  return visits;
}

function renderVisits(visits, hasDayHeadings) {
  rows = new Map(visits.map((visit) => [visit.visit_id, { visit, row: rows.get(visit.visit_id)?.row ?? new VisitRow(visit.visit_id, handleChange) }]));
  const elements = [];
  let previousDay = null;
  for (const { visit, row } of rows.values()) {
    const day = dayFormat.format(new Date(visit.start_time));
    if (hasDayHeadings && day !== previousDay) elements.push(createElement("h3", {}, day));
    previousDay = day;
    row.update(visit, !hasDayHeadings);
    elements.push(row.element);
  }
  syncChildren(getElement("visit-list"), elements);
}

async function handleChange(description, undo) {
  if (undo) {
    history.pushStep(description, undo);
  } else {
    history.clear();
    announceStatus(description);
  }
  await refreshVisits();
  requestRefresh();
}

getElement("visits-view").append(history.element);
// The steps refer to subjects by name.
addEventListener("subjectidchange", () => history.clear());
filterForm.onchange = () => {
  visibleCount = PAGE_SIZE;
  requestRefresh();
};
filterForm.onsubmit = (event) => event.preventDefault();
getElement("more-visits").onclick = () => {
  visibleCount += PAGE_SIZE;
  requestRefresh();
};
