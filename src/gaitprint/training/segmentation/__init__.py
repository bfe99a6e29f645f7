"""Training of the person detection and segmentation networks: detector, outliner and masknet."""
