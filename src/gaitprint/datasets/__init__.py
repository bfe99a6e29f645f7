"""Dataset layouts, evaluation protocols and parallel loading."""
