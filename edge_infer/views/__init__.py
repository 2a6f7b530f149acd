"""Names the echo view on each frame, or rejects the frame."""
