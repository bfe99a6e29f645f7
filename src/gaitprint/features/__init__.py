"""Feature extraction from walks: uniform resampling, gait cycles, templates and optical flow."""
