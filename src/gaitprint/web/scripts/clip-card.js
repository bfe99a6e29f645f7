// The card of one queued clip: its progress, result, annotated video and read options.

import { requestConfirmation, runAction } from "actions";
import { buildApiUrl, callApi, requestRefresh } from "api";
import { ClipResultView } from "clip-result";
import { announceStatus, createAlert, createButton, createElement, createHint, getElement, replaceContent } from "dom";
import { formatCount, formatError, formatOffset } from "format";
import { playExcerpt, playVideo } from "playback";
import { UndoBar } from "undo";

const SILHOUETTE_FILE_PATTERN = /\.(pkl|walk)$/i;

export const isPending = (clip) => clip.state === "waiting" || clip.state === "running";
const createProgressBar = (fraction, ariaLabel) => createElement("progress", { ariaLabel, ...(fraction && { value: fraction }) });

export class ClipCard {
  #clip;
  #result = null;
  #resultRevision = null;
  #renderedStateJson = "";
  #requestChain = Promise.resolve();
  #pendingEditCount = 0;
  #resultView;
  #undoBar = new UndoBar();
  #status = createElement("div");
  #resultContainer = createElement("div");
  #videoControls = createElement("div", { className: "actions" });
  #errorElement = createAlert();
  #dismissButton = createButton("", () => this.#dismiss());
  #options = getElement("read-options-template").content.firstElementChild.cloneNode(true);

  // `clip` is an entry of the response of GET /api/clips.
  constructor(clip) {
    this.id = clip.id;
    const header = createElement("div", { className: "header-row" }, createElement("h2", {}, clip.title), this.#dismissButton);
    this.element = createElement("section", { id: clip.id, className: "card clip", tabIndex: -1, ariaLabel: clip.title },
      header, this.#status, this.#resultContainer, this.#videoControls, this.#options, this.#errorElement, this.#undoBar.element);
    const form = this.#options.querySelector("form");
    form.speed.value = clip.speed;
    form.rotate.value = clip.rotate;
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#runRequest(form, "Not read again", "PUT", "/options", { speed: form.speed.valueAsNumber, rotate: Number(form.rotate.value) });
    };
  }

  get isResultStale() {
    return this.#clip.state === "done" && this.#resultRevision !== this.#clip.revision;
  }

  get #isVideo() {
    return !SILHOUETTE_FILE_PATTERN.test(this.#clip.filename);
  }

  // Return the color crop of the enrolled walk `walkId`, or undefined if it is not from this clip.
  findPicture(walkId) {
    const walks = (this.#isVideo && this.#result?.people.flatMap((group) => group.walks)) || [];
    return walks.find((walk) => walk.enrolled_id === walkId)?.picture;
  }

  updateState(clip) {
    const hasNewOptions = clip.speed !== this.#clip?.speed || clip.rotate !== this.#clip?.rotate;
    this.#clip = clip;
    if (clip.state !== "done" || hasNewOptions) this.#clearResult();
    const stateJson = JSON.stringify([clip.state, clip.progress, clip.detail, clip.video, clip.video_progress, Boolean(this.#result)]);
    if (stateJson === this.#renderedStateJson) return;
    this.#renderedStateJson = stateJson;
    const dismissLabel = isPending(clip) ? "Cancel" : "Dismiss";
    Object.assign(this.#dismissButton, { textContent: dismissLabel, ariaLabel: `${dismissLabel} ${clip.title}` });
    replaceContent(this.#status,
      isPending(clip) && createHint(clip.state === "waiting" ? "Waiting for its turn…" : "Looking for people…"),
      clip.state === "running" && createProgressBar(clip.progress, "Reading"),
      clip.detail && createAlert(`${clip.detail}.`));
    replaceContent(this.#videoControls, this.#isVideo && this.#result?.people.length > 0 && this.#renderVideoControls());
    this.#options.hidden = !this.#result || !this.#isVideo;
  }

  refreshResult() {
    return this.#enqueueRequest(() => this.#fetchResult());
  }

  // Send an edit of the clip's walks, and resolve when its result is displayed.
  async sendEdit(method, subpath, json) {
    this.#pendingEditCount++;
    try {
      await this.#enqueueRequest(() => callApi(method, `clips/${this.id}/${subpath}`, { json }));
    } finally {
      this.#pendingEditCount--;
      await this.refreshResult();
      requestRefresh();
    }
  }

  saveSelection({ walk, selected }) {
    this.sendEdit("PUT", "selection", { walks: [walk], selected }).catch((error) => (this.#errorElement.textContent = formatError(error, "Not saved")));
  }

  // Return a figure that plays `target`, a walk or a track without a walk.
  renderThumbnail(target, ...caption) {
    const { path, label } = describeTarget(target);
    const properties = {
      id: `play-${this.id}-${path}`,
      className: `thumbnail${this.#isVideo && target.picture ? " marked" : ""}`,
      ariaLabel: `Play ${label}`,
      disabled: !this.#isVideo,
    };
    const content = target.picture ? createElement("img", { src: target.picture, alt: "" }) : "Play";
    return createElement("figure", {}, createButton(content, () => this.play(target), properties), createElement("figcaption", {}, caption));
  }

  play(target) {
    if (!this.#isVideo) return;
    const { path, label } = describeTarget(target);
    const title = `${this.#clip.title}, ${label}`;
    const excerptPath = `clips/${this.id}/${path}/video`;
    // With a speed or a rotation, the times and boxes do not refer to the uploaded file.
    if (this.#clip.speed !== 1 || this.#clip.rotate) return playExcerpt(this, title, excerptPath);
    const segment = { video: buildApiUrl(`clips/${this.id}/original`), start: target.start_s, end: target.end_s, route: target.route };
    playVideo(this, title, segment, excerptPath);
  }

  // Edits and fetches run one at a time, so that a result is never older than an edit that preceded it.
  #enqueueRequest(sendRequest) {
    const promise = this.#requestChain.then(sendRequest);
    this.#requestChain = promise.catch(() => {});
    return promise;
  }

  async #fetchResult() {
    const { revision } = this.#clip;
    try {
      const result = await callApi("GET", `clips/${this.id}`);
      if (this.#pendingEditCount) return; // the result would revert a checkbox whose request is still queued
      this.#showResult(result);
    } catch (error) {
      if (!error.status) throw error;
      this.#clearResult();
      replaceContent(this.#resultContainer, createAlert(formatError(error, "No result")));
    }
    this.#resultRevision = revision;
  }

  #showResult(result) {
    if (JSON.stringify(result) === JSON.stringify(this.#result)) return;
    if (!this.#result) {
      announceStatus(`${this.#clip.title}: ${formatCount(result.people.length, "person", "people")}`);
      this.#resultView = new ClipResultView(this);
      replaceContent(this.#resultContainer, this.#resultView.element);
      this.#options.open = !result.people.length;
    } else if (result.undo?.id > (this.#result.undo?.id ?? 0)) {
      announceStatus(describeStep(result.undo));
    }
    this.#result = result;
    this.#resultView.update(result);
    this.#undoBar.showStep(result.undo && { description: describeStep(result.undo), undo: () => this.sendEdit("DELETE", `steps/${result.undo.id}`) });
    this.updateState(this.#clip);
  }

  #clearResult() {
    this.#result = this.#resultRevision = null;
    replaceContent(this.#resultContainer);
    this.#undoBar.showStep(null);
  }

  #renderVideoControls() {
    const id = `video-${this.id}`;
    const video = buildApiUrl(`clips/${this.id}/video`);
    switch (this.#clip.video) {
      case "none":
        return createButton("Make a video with names", () => this.#runRequest(this.#videoControls, "No video", "PUT", "/video"), { id });
      case "making":
        return [createHint("Drawing the names…"), Object.assign(createProgressBar(this.#clip.video_progress, "Drawing the names"), { id, tabIndex: -1 })];
      case "ready":
        return [
          createButton("Play the video with names", () => playVideo(this, this.#clip.title, { video }), { id }),
          createElement("a", { className: "button", href: video, download: "named.mp4" }, "Save it"),
        ];
    }
  }

  async #dismiss() {
    const question = `Erase the page's copy of ${this.#clip.title}, and its results? Walks that you enrolled stay enrolled.`;
    if (this.#result?.people.length && !(await requestConfirmation(question, "Dismiss"))) return;
    this.#runRequest(this.#dismissButton, "Not dismissed", "DELETE", "");
  }

  #runRequest(container, errorPrefix, method, subpath, json) {
    const submit = () => callApi(method, `clips/${this.id}${subpath}`, { json }).then(requestRefresh);
    runAction({ container, errorElement: this.#errorElement, errorPrefix, submit });
  }
}

// Return the API `path` of `target` within its clip, and its `label`.
function describeTarget({ walk, number, start_s }) {
  const [path, noun] = walk ? [`walks/${walk}`, `walk ${walk}`] : [`tracks/${number}`, "the person"];
  return { path, label: `${noun} at ${formatOffset(start_s)}` };
}

function describeStep({ action, name, walk_count }) {
  return `${formatCount(walk_count, "walk")} ${action === "enroll" ? "enrolled as" : "marked as not"} ${name}.`;
}
