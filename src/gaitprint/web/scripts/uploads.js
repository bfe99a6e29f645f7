// Selection, dropping and uploading of clips.

import { callApi, requestRefresh } from "api";
import { createAlert, createButton, createElement, createHint, getElement } from "dom";
import { collator, formatCount, formatError } from "format";

const BYTES_PER_MB = 2 ** 20;
const NON_VIDEO_PATTERN = /^\.|^(thumbs\.db|desktop\.ini)$|\.(jpe?g|png|heic|bmp|tiff?|webp|txt|csv|json|xml|md|pdf|html|aae|thm|srt)$/i;
const { maxClips, maxUploadBytes } = getElement("drop-zone").dataset;
const errorElement = getElement("drop-error");
const abortControllers = new WeakMap();
let uploadChain = Promise.resolve();

// Upload `files` one at a time. Each has a card in the queue, which the clip's own card replaces.
export function uploadFiles(files) {
  const freeSlotCount = maxClips - getElement("queue").children.length;
  if (files.length > freeSlotCount) {
    errorElement.textContent = `${formatCount(files.length, "clip")} would be more than the queue's ${maxClips}. Dismiss some, or give fewer.`;
    return;
  }
  for (const file of files) {
    const cancelButton = createButton("Cancel", () => discardUpload(card), { ariaLabel: `Cancel ${file.name}` });
    const header = createElement("div", { className: "header-row" }, createElement("h2", {}, file.name), cancelButton);
    const card = createElement("section", { className: "card clip upload uploading" }, header, createHint("Sending…"));
    abortControllers.set(card, new AbortController());
    getElement("queue").prepend(card);
    uploadChain = uploadChain.then(() => sendFile(file, card));
  }
}

// Cancel the pending uploads, and remove their cards and those of the failed ones.
export function discardUploads() {
  for (const card of document.querySelectorAll(".upload")) discardUpload(card);
}

// If the upload has completed, `card.id` is set and the clip must be deleted on the server.
function discardUpload(card) {
  abortControllers.get(card).abort();
  card.remove();
  if (card.id) callApi("DELETE", `clips/${card.id}`).then(requestRefresh);
  else requestRefresh();
}

async function sendFile(file, card) {
  try {
    if (file.size > maxUploadBytes) throw new Error(`Not sent: the file is over ${maxUploadBytes / BYTES_PER_MB} MB. Try a shorter clip.`);
    const clip = await callApi("POST", "clips", { query: { filename: file.name }, body: file, signal: abortControllers.get(card).signal });
    if (getElement(clip.id)) card.remove();
    else card.id = clip.id;
  } catch (error) {
    card.lastElementChild.replaceWith(createAlert(formatError(error, "Not sent")));
    Object.assign(card.querySelector("button"), { textContent: "Dismiss", ariaLabel: `Dismiss ${file.name}` });
  }
  card.classList.remove("uploading");
  requestRefresh();
}

// Upload all `selectedFiles`, and those of `directoryFiles` that may be clips.
function uploadSelection(selectedFiles, directoryFiles) {
  const clipFiles = directoryFiles.filter((file) => !NON_VIDEO_PATTERN.test(file.name));
  clipFiles.sort((first, second) => collator.compare(first.name, second.name));
  const skippedCount = directoryFiles.length - clipFiles.length;
  errorElement.textContent = skippedCount ? `Left out, as not video: ${formatCount(skippedCount, "file")}.` : "";
  if (!directoryFiles.length && !selectedFiles.length) errorElement.textContent = "That holds no clips.";
  uploadFiles([...selectedFiles, ...clipFiles]);
}

async function listFilesRecursively(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) files.push(...(await listFilesRecursively(child)));
  }
  return files;
}

function connectFileInput(buttonId, inputId, handleFiles) {
  const input = getElement(inputId);
  getElement(buttonId).onclick = () => input.click();
  input.onchange = () => {
    handleFiles([...input.files]);
    input.value = "";
  };
}

connectFileInput("choose-files", "file-input", (files) => uploadSelection(files, []));
connectFileInput("choose-directory", "directory-input", (files) => uploadSelection([], files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("drag-over");
});
addEventListener("dragleave", () => document.body.classList.remove("drag-over"));
addEventListener("drop", async (event) => {
  event.preventDefault();
  document.body.classList.remove("drag-over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  if (!items.length) return;
  const isDirectory = (item) => item.webkitGetAsEntry()?.isDirectory;
  const selectedFiles = items.filter((item) => !isDirectory(item)).map((item) => item.getAsFile());
  const directoryListings = items.filter(isDirectory).map((item) => listFilesRecursively(item.webkitGetAsEntry()));
  location.hash = "clips";
  uploadSelection(selectedFiles, (await Promise.all(directoryListings)).flat());
});
// Warn before navigation, which would discard pending uploads.
addEventListener("beforeunload", (event) => document.querySelector(".uploading") && event.preventDefault());
