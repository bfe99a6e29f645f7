// Playback starts this long before a segment and stops this long after it.
const SEGMENT_PADDING_S = 0.3;
// Geometry of the tracking box, as fractions of the subject's height. reports/visits.py uses the same values.
const BOX_HALF_WIDTH = 0.35;
const BOX_VERTICAL_MARGIN = 0.06;

// Stop any playback, show the player dialog under `title` with a new, hidden video element, and return the dialog.
function openPlayer(title) {
  const dialog = document.getElementById("player");
  dialog.onclose = () => dialog.open || resetPlayer(dialog, "");
  resetPlayer(dialog, title);
  if (!dialog.open) dialog.showModal();
  return dialog;
}

function resetPlayer(dialog, title) {
  const video = dialog.querySelector("video");
  video.onerror = video.onloadedmetadata = null;
  video.removeAttribute("src");
  video.load();
  video.replaceWith(Object.assign(document.createElement("video"), { hidden: true }));
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("[role=alert]").textContent = "";
  dialog.querySelector(".bounding-box").hidden = true;
}

// Play `segment` in the player dialog, with a box that tracks the subject.
// `segment` has `video` (a URL), and optionally `start` and `end` (seconds) and `route`: rows of
// [time, left, top, right, bottom]. If playback fails, `onError` is called with the element for the error message.
function playSegment(segment, title, onError) {
  const dialog = openPlayer(title);
  const video = dialog.querySelector("video");
  const box = dialog.querySelector(".bounding-box");
  const errorElement = dialog.querySelector("[role=alert]");
  Object.assign(video, { hidden: false, controls: true, muted: true, playsInline: true, autoplay: segment.start === undefined });
  video.onerror = () => onError(errorElement);
  video.onloadedmetadata = () => video.videoWidth || onError(errorElement);
  video.src = segment.video;
  if (segment.start === undefined) return;
  let originS = 0;

  const updateBox = (_, { mediaTime }) => {
    const route = segment.route ?? [];
    const timeS = mediaTime - originS;
    const nextIndex = route.findIndex(([time]) => time > timeS);
    box.hidden = nextIndex < 1;
    if (nextIndex >= 1) {
      const [previous, next] = [route[nextIndex - 1], route[nextIndex]];
      const fraction = (timeS - previous[0]) / (next[0] - previous[0]);
      const [, left, top, right, bottom] = previous.map((value, index) => value + fraction * (next[index] - value));
      const height = bottom - top;
      const halfWidth = BOX_HALF_WIDTH * height;
      const margin = BOX_VERTICAL_MARGIN * height;
      Object.assign(box.style, {
        left: `${(100 * ((left + right) / 2 - halfWidth)) / video.videoWidth}%`,
        top: `${(100 * (top - margin)) / video.videoHeight}%`,
        width: `${(100 * 2 * halfWidth) / video.videoWidth}%`,
        height: `${(100 * (height + 2 * margin)) / video.videoHeight}%`,
      });
    }
    video.requestVideoFrameCallback(updateBox);
  };
  // Segment times count from the first frame, whose timestamp in a cut stream is above zero in some browsers.
  video.requestVideoFrameCallback(async (_, { mediaTime }) => {
    originS = mediaTime;
    await seekVideo(video, originS + Math.max(0, segment.start - SEGMENT_PADDING_S));
    video.ontimeupdate = () => {
      if (video.currentTime < originS + segment.end + SEGMENT_PADDING_S) return;
      video.ontimeupdate = null;
      video.pause();
    };
    video.requestVideoFrameCallback(updateBox);
    video.play();
  });
}

// Seek `video` to `timeS`. Chromium knows the duration of a cut MP4 only as far as it has read, and limits a seek to
// that, so such a file takes several seeks.
async function seekVideo(video, timeS) {
  for (let durationS = 0; durationS < Math.min(timeS, video.duration); ) {
    durationS = video.duration;
    video.currentTime = Math.min(timeS, durationS);
    if (timeS <= durationS) return;
    await new Promise((resolve) => video.addEventListener("seeked", resolve, { once: true }));
  }
}
