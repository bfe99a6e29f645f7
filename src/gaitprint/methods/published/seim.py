"""The Skeleton Energy Image (Whytock, Belyaev and Robertson 2014), implemented from secondary sources."""

from gaitprint.features.skeletons import compute_skeletons
from gaitprint.features.templates import compute_energy_image
from gaitprint.methods.base import Method, make_cycle_extractor
from gaitprint.methods.classifiers import make_classifiers

METHOD = Method("seim", make_cycle_extractor(compute_energy_image, compute_skeletons), make_classifiers("cda"))
