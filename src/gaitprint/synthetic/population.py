"""Random synthetic subjects, and the cameras of the sites at which they are recorded."""

from dataclasses import replace

import numpy as np

from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.build import Build
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.distributions import sample_parameters, sample_z_score
from gaitprint.synthetic.gait import Gait
from gaitprint.synthetic.outfit import Load, Outfit

_PATH_STD_DEG = 4.0
"""Subjects do not all walk along exactly the same line."""


def sample_subject(rng: np.random.Generator) -> Walker:
    """Return a random subject in their usual outfit."""
    return Walker(sample_parameters(Build, rng), Gait.from_rng(rng), Outfit.from_rng(rng))


def sample_visit(subject: Walker, rng: np.random.Generator, outfit_change_probability: float) -> Walker:
    """Return `subject` on another day: at a random pace, with a random load, and perhaps in other garments."""
    return replace(subject.sample_walk(rng, outfit_change_probability), load=sample_parameters(Load, rng))


def perturb_view(camera: Camera, rng: np.random.Generator, std_deg: float = _PATH_STD_DEG) -> Camera:
    """Return `camera` with normal noise of `std_deg` added to its view angle."""
    return replace(camera, view_deg=camera.view_deg + std_deg * sample_z_score(rng))
