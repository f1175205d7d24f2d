"""Analyse a video frame by frame, smooth and reframe it, and write its output files."""
