"""Continuous identification: follows a recorder and writes its visits to the log of a gallery."""
