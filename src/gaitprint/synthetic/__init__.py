"""Synthetic walkers and scenes, for the demo, the tests and training."""
