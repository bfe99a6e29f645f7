// The dialog that records a clip with the camera.

import { requestConfirmation } from "actions";
import { getElement } from "dom";
import { formatOffset } from "format";
import { uploadFiles } from "uploads";

const MAX_RECORDING_S = 60;
const CHUNK_DURATION_MS = 1000;
const VIDEO_CONSTRAINTS = { height: 720, frameRate: 30 };
const VIDEO_BITS_PER_S = 4e6;
const dialog = getElement("camera-dialog");
const preview = dialog.querySelector("video");
const errorElement = dialog.querySelector("[role=alert]");
const recordButton = getElement("record-button");
const durationElement = getElement("recording-duration");
let recorder = null;

async function openCamera() {
  errorElement.textContent = durationElement.textContent = "";
  Object.assign(recordButton, { disabled: true, ariaDisabled: null, textContent: "Start recording" });
  dialog.showModal();
  try {
    preview.srcObject = await navigator.mediaDevices.getUserMedia({ video: VIDEO_CONSTRAINTS });
  } catch {
    errorElement.textContent = "No camera could be opened. Allow this page to use one, and close other programs that do.";
    return;
  }
  if (!dialog.open) return releaseCamera();
  recordButton.disabled = false;
  recordButton.focus();
}

function startRecording() {
  const chunks = [];
  const startTimeMs = performance.now();
  recorder = new MediaRecorder(preview.srcObject, { videoBitsPerSecond: VIDEO_BITS_PER_S });
  recorder.ondataavailable = ({ data, target }) => {
    chunks.push(data);
    if (data.size) recordButton.ariaDisabled = null;
    const durationS = (performance.now() - startTimeMs) / 1000;
    durationElement.textContent = formatOffset(durationS);
    if (durationS > MAX_RECORDING_S) target.stop();
  };
  recorder.onstop = () => {
    recorder = null;
    if (!dialog.open) return;
    uploadFiles([new File(chunks, `recording at ${new Date().toLocaleTimeString()}`)]);
    getElement("confirm-dialog").close();
    dialog.close();
  };
  recorder.start(CHUNK_DURATION_MS);
  // Stopping before the first chunk would give an empty file.
  Object.assign(recordButton, { ariaDisabled: "true", textContent: "Stop and look" });
}

// Handle an `event` that would close the dialog. During a recording, ask first.
async function confirmClose(event) {
  if (!recorder) return;
  event.preventDefault();
  if (await requestConfirmation("Discard this recording?", "Discard")) dialog.close();
}

function releaseCamera() {
  for (const track of preview.srcObject?.getTracks() ?? []) track.stop();
  preview.srcObject = null;
}

getElement("open-camera").onclick = openCamera;
recordButton.onclick = () => recordButton.ariaDisabled || (recorder ? recorder.stop() : startRecording());
dialog.querySelector("form").onsubmit = dialog.oncancel = confirmClose;
// Browsers do not let a page prevent two `cancel` events in a row, so Escape is intercepted earlier.
dialog.onkeydown = (event) => {
  if (event.key === "Escape") confirmClose(event);
};
dialog.onclose = releaseCamera;
