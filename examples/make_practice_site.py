"""Writes practice files for docs/tutorial.md: python make_practice_site.py FOLDER

They are all one heart, from the cine that ships with pydicom, so figures measured on them mean nothing.
"""

import sys
from pathlib import Path

import cv2
from pydicom.examples import get_path

from edge_infer import open_video

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
frames = [frame.image for frame in open_video(get_path("ybr_color"))]

video = cv2.VideoWriter(str(folder / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, frames[0].shape[::-1], False)
for frame in frames:
    video.write(frame)
video.release()

rows = ["path,label,patient,split"]
distinct = {frame.tobytes(): frame for frame in frames}  # the cine repeats some, and copies would be one patient
for number, frame in enumerate(distinct.values()):
    cv2.imwrite(str(folder / f"{number}.png"), frame)
    rows.append(f"{number}.png,A4C,patient-{number},{'test' if number % 5 == 0 else 'train'}")
for name in ("rgb_color", "palette_color"):
    cv2.imwrite(str(folder / f"{name}.png"), next(iter(open_video(get_path(name)))).image)
    rows.append(f"{name}.png,unknown,{name},test")
(folder / "labels.csv").write_text("\n".join(rows) + "\n")
print(f"Wrote clip.avi, and labels.csv with {len(rows) - 1} stills, in {folder}")
