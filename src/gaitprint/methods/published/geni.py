"""The Gait Entropy Image with component and discriminant analysis (Bashir, Xiang and Gong 2009)."""

from gaitprint.features.templates import compute_entropy_image
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers

METHOD = Method("geni", make_cycle_extractor(compute_entropy_image), make_classifiers("cda"))
