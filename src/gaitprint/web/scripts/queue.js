// The list of queued clips.

import { requestConfirmation, runAction } from "actions";
import { callApi, requestRefresh } from "api";
import { ClipCard, isPending } from "clip-card";
import { getElement } from "dom";
import { closePlayer } from "playback";
import { discardUploads } from "uploads";

const RESULT_BATCH_SIZE = 8;
const cards = new Map();
const dismissAllButton = getElement("dismiss-all");

// Synchronize the cards with the server, and return whether any clip is still being processed.
export async function refreshQueue() {
  const clips = await callApi("GET", "clips");
  const clipIds = new Set(clips.map((clip) => clip.id));
  for (const card of cards.values()) if (!clipIds.has(card.id)) removeCard(card);
  for (const clip of clips) (cards.get(clip.id) ?? addCard(clip)).updateState(clip);
  dismissAllButton.hidden = getElement("queue").children.length < 2;

  // Results are fetched in batches, nearest to the viewport first, so that a long queue does not block the page.
  const getViewportDistance = (card) => Math.abs(card.element.getBoundingClientRect().top);
  const staleCards = [...cards.values()].filter((card) => card.isResultStale);
  staleCards.sort((first, second) => getViewportDistance(first) - getViewportDistance(second));
  for (const card of staleCards.slice(0, RESULT_BATCH_SIZE)) await card.refreshResult();
  return staleCards.length > RESULT_BATCH_SIZE || clips.some((clip) => isPending(clip) || clip.video === "making");
}

// Return the color crop of the enrolled walk `walkId`, or undefined unless its clip is in the queue.
export const findWalkPicture = (walkId) => cards.values().map((card) => card.findPicture(walkId)).find(Boolean);

function addCard(clip) {
  const card = new ClipCard(clip);
  const uploadCard = getElement(clip.id);
  if (uploadCard) uploadCard.replaceWith(card.element);
  else getElement("queue").prepend(card.element);
  cards.set(clip.id, card);
  return card;
}

function removeCard(card) {
  if (card.element.contains(document.activeElement)) getElement("drop-title").focus({ preventScroll: true });
  closePlayer(card);
  card.element.remove();
  cards.delete(card.id);
}

async function dismissAllClips() {
  discardUploads();
  await Promise.all([...cards.keys()].map((id) => callApi("DELETE", `clips/${id}`)));
  getElement("drop-title").focus();
  requestRefresh();
}

dismissAllButton.onclick = async () => {
  const question = "Erase the page's copy of every clip, and their results? Walks that you enrolled stay enrolled.";
  if (!(await requestConfirmation(question, "Dismiss all"))) return;
  runAction({ container: dismissAllButton, errorElement: getElement("drop-error"), errorPrefix: "Not dismissed", submit: dismissAllClips });
};
