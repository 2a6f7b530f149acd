"""Names the echo view on each frame, or rejects the frame."""

STALL_S = 0.5  # by default, a live view is withdrawn after this long with no frame
