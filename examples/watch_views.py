"""Prints each change of view in a clip: python examples/watch_views.py clip.avi"""

import sys
from itertools import groupby

from edge_infer import ViewClassifier, open_video

with ViewClassifier.load() as model:
    for view, results in groupby(model.stream(open_video(sys.argv[1])), lambda result: result.view):
        print(f"{next(results).time_s:7.2f} s  {view or 'unknown'}")
