"""Presentation of results: images, annotated video, HTML reports, tables and JSON records."""
