"""Training of the optical flow CNN of Castro 2016: architecture, curriculum and learning rate schedule."""
