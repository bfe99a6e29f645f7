"""Fitting of the impostor score model on real silhouettes with simulated cameras. The fit does not use PyTorch."""
