"""Camera motion estimation and background modeling."""
