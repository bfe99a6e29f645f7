"""The Skeleton Variance Image (Whytock, Belyaev and Robertson 2014), in our reading."""

from gaitprint.features.skeletons import skeletons
from gaitprint.features.templates import variance_image
from gaitprint.methods.base import Method, per_cycle
from gaitprint.methods.classifiers import usual_classifiers

METHOD = Method("svim", per_cycle(variance_image, skeletons), usual_classifiers("cda"))
