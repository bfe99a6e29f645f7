"""Extract walks from clips in four stages: `background`, `segmentation`, `tracking` and `sequences`.

`pipeline.find_walks` is the entry point.
"""
