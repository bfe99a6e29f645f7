"""Trackers that associate detections across frames into `Track` objects, built in or from external files."""
