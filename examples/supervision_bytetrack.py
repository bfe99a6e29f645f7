"""Add names to a supervision pipeline that has its own detector and ByteTrack, and write the annotated video.

Usage: python examples/supervision_bytetrack.py GALLERY VIDEO OUT.mp4
Requires: pip install supervision && pip install --no-deps trackers  (it would install a second OpenCV)
"""

import sys

import cv2
import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

import gaitprint

MIN_PERSON_HEIGHT_PX = 40


def detect_people(frame: np.ndarray, subtractor: cv2.BackgroundSubtractor) -> sv.Detections:
    """Return the moving objects in `frame`. Replace this with your detector, such as `from_ultralytics`."""
    is_foreground = subtractor.apply(frame, learningRate=0.001) == 255  # shadows are 127
    mask = cv2.morphologyEx(is_foreground.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    boxes_xywh = cv2.connectedComponentsWithStats(mask)[2][1:, :4].astype(float)
    boxes_xyxy = sv.xywh_to_xyxy(boxes_xywh[boxes_xywh[:, 3] >= MIN_PERSON_HEIGHT_PX])
    return sv.Detections(boxes_xyxy, confidence=np.ones(len(boxes_xyxy)), class_id=np.zeros(len(boxes_xyxy), int))


def annotate_video(gallery_path: str, video_path: str, output_path: str) -> None:
    video_info = sv.VideoInfo.from_video_path(video_path)
    subtractor, tracker = cv2.createBackgroundSubtractorMOG2(), ByteTrackTracker(frame_rate=video_info.fps)
    box_annotator, label_annotator = sv.BoxAnnotator(), sv.LabelAnnotator()
    finals = []
    with gaitprint.Gallery.open(gallery_path) as gallery, sv.VideoSink(output_path, video_info) as sink:
        recognizer = gaitprint.StreamRecognizer(gallery, fps=video_info.fps, color_order="bgr")
        for frame in sv.get_video_frames_generator(video_path):
            detections = tracker.update(detect_people(frame, subtractor))
            detections = detections[detections.tracker_id != -1]  # -1 is not yet part of a track
            identities = recognizer.update(frame, detections)
            finals += [identity for identity in identities if identity.is_final]
            labels = [identity.answer for identity in identities if not identity.is_final]  # one per detection
            sink.write_frame(label_annotator.annotate(box_annotator.annotate(frame, detections), detections, labels))
        finals += recognizer.finish()
    for identity in finals:
        print(f"track {identity.track_id}, final: {identity.answer}")


if __name__ == "__main__":
    annotate_video(*sys.argv[1:])
