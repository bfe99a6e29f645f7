"""Data types shared by the pipeline stages: tracks, walks, silhouettes and appearance features."""
