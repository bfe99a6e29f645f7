"""Person detection, cropping and segmentation."""
