"""The Gait Variance Image (Whytock, Belyaev and Robertson 2014), implemented from secondary sources."""

from gaitprint.features.templates import compute_variance_image
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers

METHOD = Method("gvi", make_cycle_extractor(compute_variance_image), make_classifiers("cda"))
