// Playback in the player dialog. `playSegment` is a global from player.js, which the reports share.

import { callApi, fetchObjectUrl } from "api";
import { getElement } from "dom";
import { formatError } from "format";

const dialog = getElement("player");
const statusElement = dialog.querySelector("[role=alert]");
let abortController = new AbortController();
let currentOwner = null;

dialog.addEventListener("close", () => dialog.open || abortController.abort());

// Cancel the previous playback's request, and return the signal of a new one. `owner` is a key for `closePlayer`.
function beginPlayback(owner) {
  abortController.abort();
  abortController = new AbortController();
  currentOwner = owner;
  return abortController.signal;
}

export const closePlayer = (owner) => owner === currentOwner && dialog.close();

// Play `segment` as it is. If that fails, play the excerpt at the API path `fallbackPath`, if there is one.
export function playVideo(owner, title, segment, fallbackPath) {
  const signal = beginPlayback(owner);
  playSegment(segment, title, () => signal.aborted || (fallbackPath ? playExcerpt(owner, title, fallbackPath) : reportFailure(signal)));
}

// Have the server encode the excerpt at the API path `path`, and play it unless the player has been closed by then.
export async function playExcerpt(owner, title, path) {
  const signal = beginPlayback(owner);
  openPlayer(title);
  dialog.ariaBusy = "true";
  signal.addEventListener("abort", () => (dialog.ariaBusy = null));
  try {
    const video = await fetchObjectUrl(path, signal);
    signal.addEventListener("abort", () => URL.revokeObjectURL(video));
    playSegment({ video }, title, () => reportFailure(signal));
  } catch (error) {
    if (!signal.aborted) statusElement.textContent = formatError(error, "Cannot be played");
  }
  if (!signal.aborted) dialog.ariaBusy = null;
}

// A <video> element reports a stopped server and an unsupported codec alike, so a request tells them apart.
async function reportFailure(signal) {
  const message = await callApi("GET", "people").then(
    () => "This video is out of date, or this browser cannot play H.264.",
    (error) => formatError(error, "Cannot be played"),
  );
  if (!signal.aborted) statusElement.textContent = message;
}
