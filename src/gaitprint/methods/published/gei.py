"""The Gait Energy Image (Han and Bhanu 2006). With `direct` it is the template matching of Yu, Tan and Tan 2006."""

from gaitprint.features.templates import compute_energy_image
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers

METHOD = Method("gei", make_cycle_extractor(compute_energy_image), make_classifiers("cda"))
