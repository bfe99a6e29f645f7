// Navigation between the views, and the loop that polls the server.

import "camera";
import { requestRefresh } from "api";
import { getElement } from "dom";
import { formatError } from "format";
import { refreshQueue } from "queue";
import { refreshSubjects } from "subjects";
import { refreshVisits, updateSubjectOptions } from "visits";

const BUSY_POLL_INTERVAL_MS = 250;
const IDLE_POLL_INTERVAL_MS = 3000;

// Show the view that the URL's fragment names.
function showView() {
  const activeView = location.hash === "#visits" ? "visits" : "clips";
  for (const view of ["clips", "visits"]) {
    getElement(`${view}-view`).hidden = view !== activeView;
    getElement(`${view}-link`).ariaCurrent = view === activeView ? "page" : null;
  }
  requestRefresh();
}

// Synchronize the page with the server, and return whether any clip is still being processed.
async function refreshPage() {
  const errorElement = getElement("server-error");
  try {
    const [isBusy, subjectIds] = await Promise.all([refreshQueue(), refreshSubjects(), refreshVisits()]);
    updateSubjectOptions(subjectIds);
    errorElement.textContent = "";
    return isBusy;
  } catch (error) {
    const message = formatError(error, "The page is out of date");
    if (errorElement.textContent !== message) errorElement.textContent = message;
    return false;
  }
}

// People is part of both views, so its link only scrolls.
addEventListener("hashchange", () => location.hash === "#people" || showView());
for (const view of ["clips", "visits"]) getElement(`${view}-link`).onclick = () => scrollTo(0, 0);
showView();
while (true) {
  const refreshRequest = new Promise((resolve) => addEventListener("refreshrequest", resolve, { once: true }));
  const intervalMs = (await refreshPage()) ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
  await Promise.race([refreshRequest, new Promise((resolve) => setTimeout(resolve, intervalMs))]);
}
