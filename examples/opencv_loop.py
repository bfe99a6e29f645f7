"""Name the people in a video inside an OpenCV loop, with the built-in tracker.

Usage: python examples/opencv_loop.py GALLERY VIDEO
"""

import sys

import cv2

import gaitprint


def print_identities(gallery_path: str, video_path: str) -> None:
    capture = cv2.VideoCapture(video_path)  # or a camera's index
    if not capture.isOpened():
        sys.exit(f"{video_path}: OpenCV cannot open this video")
    with gaitprint.Gallery.open(gallery_path) as gallery:
        recognizer = gaitprint.StreamRecognizer(gallery, fps=capture.get(cv2.CAP_PROP_FPS), color_order="bgr")
        names: dict[int, str | None] = {}
        while (frame := capture.read()[1]) is not None:
            identities = recognizer.update(frame)
            for identity in identities:
                if identity.is_final:
                    print(f"track {identity.track_id}, final: {identity.answer}")
                elif identity.name != names.get(identity.track_id):
                    time_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                    print(f"track {identity.track_id}, at {time_s:.1f} s: {identity.answer}")
            names = {identity.track_id: identity.name for identity in identities if not identity.is_final}
        for identity in recognizer.finish():
            print(f"track {identity.track_id}, final: {identity.answer}")
    capture.release()


if __name__ == "__main__":
    print_identities(*sys.argv[1:])
