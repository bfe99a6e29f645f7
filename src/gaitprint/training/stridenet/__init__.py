"""Training of stridenet, the default embedding network: layers, batch sampling, losses and augmentation."""
