"""A host with a capture loop of its own, which never waits for the model: python examples/opencv_loop.py 0"""

import sys
import time

import cv2

from edge_infer import ViewClassifier

is_camera = sys.argv[1].isdecimal()
capture = cv2.VideoCapture(int(sys.argv[1]) if is_camera else sys.argv[1])
shown = None
with ViewClassifier.load() as model, model.session() as session:
    while (frame := capture.read()[1]) is not None:
        session.push(frame, color="bgr")
        if (result := session.latest) and result.word != shown:
            print(f"{result.time_s:7.2f} s  {(shown := result.word)}")  # or draw it on the frame
        if not is_camera:
            time.sleep(1 / (capture.get(cv2.CAP_PROP_FPS) or 30))
capture.release()
