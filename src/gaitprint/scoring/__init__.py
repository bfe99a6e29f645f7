"""Score calibration and decisions, shared by galleries and evaluation. See docs/decisions.md."""
