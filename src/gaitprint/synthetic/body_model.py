"""The body model: a posed subject as round cones, each the convex hull of two spheres.

Lengths are in statures. x is forward, y is left and z is up, and the floor is at z = 0. The literals in this module are
the fixed proportions of the figure; what varies is in `Build`, `Gait`, `Outfit` and `Load`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaitprint.synthetic.build import Build
from gaitprint.synthetic.distributions import sample_parameters, sample_z_score
from gaitprint.synthetic.gait import Gait
from gaitprint.synthetic.outfit import Load, Outfit

MATERIALS = ("top", "trousers", "skin", "hair", "shoes", "bag")
"""The color fields of `Palette`."""
_FORWARD, _, _UP = np.eye(3)
_SIDE_SIGNS = (1, -1)
_FLOOR_SOFTNESS = 0.006
"""Width of the soft minimum over the soles, which keeps the body's height smooth when the support changes feet."""
_SUPPORT_PHASES = np.array([0, 0.3, 0.5])
"""From its heel strike to the other foot's, a foot pivots on the heel and then, from the middle value, on the ball."""
_PACE_LOG_STD, _UNUSUAL_PACE_LOG_STD, _UNUSUAL_PACE_PROBABILITY = 0.035, 0.11, 0.15


class Cones(NamedTuple):
    """Sphere centers (frames, cones, 2, 3), their radii (cones, 2), and each cone's index in `MATERIALS` (cones,)."""

    centers: np.ndarray
    radii: np.ndarray
    materials: np.ndarray


@dataclass(frozen=True, eq=False)
class Walker:
    """A synthetic subject on one walk. `build` and `gait` are the identity."""

    build: Build
    gait: Gait
    outfit: Outfit = field(default_factory=Outfit)
    load: Load = field(default_factory=Load)

    @classmethod
    def from_seed(cls, seed: int) -> Walker:
        """Return the subject of `seed` in their habitual gait and the default outfit, with no load."""
        rng = np.random.default_rng([seed, 0])
        return cls(sample_parameters(Build, rng), Gait.from_rng(rng))

    def sample_walk(self, rng: np.random.Generator, outfit_change_probability: float = 0.0) -> Walker:
        """Return the same subject at a random pace, with each garment changed with `outfit_change_probability`."""
        log_std = _UNUSUAL_PACE_LOG_STD if rng.random() < _UNUSUAL_PACE_PROBABILITY else _PACE_LOG_STD
        gait = self.gait.sample_walk(rng, pace=np.exp(log_std * sample_z_score(rng)))
        return replace(self, gait=gait, outfit=self.outfit.resample_garments(rng, outfit_change_probability))

    @cached_property
    def speed(self) -> float:
        """The speed in statures per second at which the foot on the floor does not slide."""
        stride_length = 0.0
        for side_index, heel_strike_phase in enumerate((0, 0.5)):
            times_s = (heel_strike_phase + _SUPPORT_PHASES - self.gait.start_phase) * self.gait.cycle_s
            heel, ball = _Pose(self, times_s).feet[side_index]
            stride_length += heel[0, 0] - heel[1, 0] + ball[1, 0] - ball[2, 0]
        return float(stride_length / self.gait.cycle_s)

    def compute_cones(self, times_s: np.ndarray) -> Cones:
        """Return the body at each of `times_s`, walking in place above the origin."""
        return _Pose(self, times_s).stack_cones()


def _stack_xyz(x: np.ndarray, y: np.ndarray | float, z: np.ndarray | float) -> np.ndarray:
    vectors = np.empty((len(x), 3))
    vectors[:, 0], vectors[:, 1], vectors[:, 2] = x, y, z
    return vectors


def _compute_direction(pitch: np.ndarray, lateral: np.ndarray | float, vertical_sign: int) -> np.ndarray:
    """Return unit vectors that point up or down by `vertical_sign`, tilted forward by `pitch` and left by `lateral`."""
    return _stack_xyz(np.sin(pitch) * np.cos(lateral), np.sin(lateral), vertical_sign * np.cos(pitch) * np.cos(lateral))


class _TorsoLevel(NamedTuple):
    """A cross-section of the torso: two spheres of `radius`, at `center` plus and minus `lateral_offset`."""

    center: np.ndarray
    lateral_offset: np.ndarray
    radius: float

    def get_sphere(self, sign: int) -> np.ndarray:
        return self.center + sign * self.lateral_offset


class _Pose:
    """Forward kinematics of a `walker` at `times_s`, from the pelvis outward. Each point has shape (frames, 3)."""

    def __init__(self, walker: Walker, times_s: np.ndarray) -> None:
        self._build, self._outfit, self._load = walker.build, walker.outfit, walker.load
        self._phases = walker.gait.compute_phases(times_s)
        sided_angles = walker.gait.compute_angles(times_s)
        self._angles = angles = sided_angles[0]
        self._cones: list[tuple[np.ndarray, np.ndarray, float, float, int]] = []
        self._sole_heights: list[np.ndarray] = []
        self.feet: list[tuple[np.ndarray, np.ndarray]] = []  # each side's heel and ball

        top = self._outfit.top
        self._padding = top.shirt_padding + top.has_jacket * top.jacket_padding
        pelvis_yaw, thorax_yaw = angles["pelvis_yaw"], angles["thorax_yaw"]
        self._pelvis_axis = _stack_xyz(-np.sin(pelvis_yaw), np.cos(pelvis_yaw), np.sin(angles["pelvis_roll"]))
        self._thorax_axis = _stack_xyz(-np.sin(thorax_yaw), np.cos(thorax_yaw), -np.sin(angles["thorax_roll"]))

        self._neck, self._levels = self._add_torso()
        self._add_head()
        for sign, side_angles in zip(_SIDE_SIGNS, sided_angles, strict=True):
            self._add_arm(sign, side_angles)
            self._add_leg(sign, side_angles)
        self._add_hem([side_angles["thigh"] for side_angles in sided_angles])
        if self._load.has_backpack:
            self._add_backpack()

    def stack_cones(self) -> Cones:
        """Return all cones, shifted so that the lowest sole is on the floor."""
        starts, ends, start_radii, end_radii, materials = zip(*self._cones, strict=True)
        lowest = -_FLOOR_SOFTNESS * np.logaddexp.reduce(-np.array(self._sole_heights) / _FLOOR_SOFTNESS)
        shift = _stack_xyz(np.zeros_like(lowest), 0.573 * self._angles["sway"], -lowest)
        centers = (np.array([starts, ends]) + shift).transpose(2, 1, 0, 3)
        return Cones(centers, np.transpose([start_radii, end_radii]), np.array(materials))

    def _add_cone(
        self, material: str, start: np.ndarray, end: np.ndarray, start_radius: float, end_radius: float
    ) -> None:
        self._cones.append((start, end, start_radius, end_radius, MATERIALS.index(material)))

    def _add_torso(self) -> tuple[np.ndarray, list[_TorsoLevel]]:
        """Add two columns of spheres, and return the base of the neck and the five cross-sections."""
        build, angles, girth = self._build, self._angles, self._build.girth_scale
        lean = self._load.has_backpack * self._load.backpack_lean_rad
        lumbar = _compute_direction(angles["lumbar_pitch"] + lean, angles["thorax_roll"] / 2, 1)
        thorax = _compute_direction(angles["thorax_pitch"] + lean, angles["thorax_roll"], 1)
        waist = lumbar * build.lumbar_length / build.leg_scale
        spine = thorax * build.thorax_length / build.leg_scale
        belly = 0.03 * (girth - 1)
        centers = [
            0 * waist + build.pelvis_offset * _FORWARD,
            waist / 2 + (build.abdomen_offset + belly) * _FORWARD,
            waist + (build.waist_offset + belly) * _FORWARD,
            waist + 0.42 * spine + (build.chest_offset + build.hip_dominance / 2) * _FORWARD,
            waist + 0.74 * spine + build.upper_chest_offset * _FORWARD,
        ]
        half_depths = [
            build.pelvis_half_depth * girth,
            build.abdomen_half_depth * girth**1.3,
            build.waist_half_depth * girth**1.4,
            build.chest_half_depth * girth**0.9,
            build.upper_chest_half_depth * girth**0.7,
        ]
        half_widths = [
            build.pelvis_half_width * girth**0.7 + build.hip_dominance,
            build.abdomen_half_width * girth**0.9,
            build.waist_half_width * girth - build.hip_dominance,
            build.chest_half_width * girth**0.7,
            build.upper_chest_half_width * girth**0.5,
        ]
        axes = [*[self._pelvis_axis] * 2, (self._pelvis_axis + self._thorax_axis) / 2, *[self._thorax_axis] * 2]
        folds = np.random.default_rng(int(self._outfit.top.fold_seed))
        fold_offsets = self._padding * folds.uniform(-0.35, 0.35, len(centers))
        paddings = self._padding * folds.uniform(0.7, 1.3, len(centers)) * [0.5, 1.1, 1.2, 0.9, 0.6]
        levels = [
            _TorsoLevel(
                center + fold_offset * _FORWARD, axis * max(half_width - half_depth, 0.01), half_depth + padding
            )
            for center, fold_offset, axis, half_width, half_depth, padding in zip(
                centers, fold_offsets, axes, half_widths, half_depths, paddings, strict=True
            )
        ]
        for index, (lower, upper) in enumerate(pairwise(levels)):
            for sign in _SIDE_SIGNS:
                spheres = lower.get_sphere(sign), upper.get_sphere(sign)
                material = "top" if index or self._outfit.top.has_jacket else "trousers"
                self._add_cone(material, *spheres, lower.radius, upper.radius)
        return waist + spine, levels

    def _add_head(self) -> None:
        build, hair, top, neck = self._build, self._outfit.hair, self._outfit.top, self._neck
        pitch, yaw = self._angles["head_pitch"], self._angles["head_yaw"]
        head = neck + build.neck_length * _compute_direction(self._angles["neck_pitch"], build.neck_roll_rad, 1)
        gaze = _stack_xyz(np.cos(pitch) * np.cos(yaw), np.sin(yaw), -np.sin(pitch))
        crown = _compute_direction(pitch, 0.0, 1)

        neck_radius, collar = build.neck_radius * build.girth_scale**0.5, top.has_jacket * top.collar_padding
        neck_ends = neck - 0.012 * _FORWARD, head - 0.025 * crown - 0.012 * gaze
        neck_radii = 1.06 * neck_radius + collar, 0.91 * neck_radius + 0.4 * collar
        self._add_cone("top" if top.has_jacket else "skin", *neck_ends, *neck_radii)
        skull_radius = build.skull_radius + hair.thickness
        skull_ends = head - build.occiput_length * gaze + 0.01 * crown, head + 0.01 * gaze + hair.crown_height * crown
        self._add_cone("hair", *skull_ends, skull_radius, skull_radius * hair.crown_scale)
        chin = head + build.chin_offset * gaze - build.chin_drop * crown
        self._add_cone("skin", head + 0.012 * gaze, chin, 0.915 * build.skull_radius, build.chin_radius)
        if hair.is_long:
            tip = head - hair.tail_offset * gaze - hair.tail_drop * _UP
            self._add_cone("hair", head - 0.025 * gaze, tip, hair.tail_root_radius, hair.tail_tip_radius)
        if top.has_jacket and top.has_hood:
            tip = neck - top.hood_offset * _FORWARD - 0.04 * _UP
            self._add_cone("top", neck - 0.04 * _FORWARD, tip, top.hood_radius, 0.86 * top.hood_radius)
        if self._load.has_cap:
            visor = head + 0.025 * crown + self._load.visor_length * gaze
            self._add_cone("bag", head + 0.028 * crown, visor, skull_radius, 0.009)

    def _add_arm(self, sign: int, angles: dict[str, np.ndarray]) -> None:
        build, top, load, girth = self._build, self._outfit.top, self._load, self._build.girth_scale
        is_loaded_side = load.is_on_right_side == (sign < 0)
        holds_strap = load.has_shoulder_bag and load.is_holding_strap
        is_bent = load.has_hands_in_pockets or (is_loaded_side and (load.has_raised_arm or holds_strap))
        if is_bent:
            raised_rad = 0.0 if load.has_hands_in_pockets else load.raised_elbow_rad
            upper_pitch = 0.15 * angles["shoulder"] - 0.2 + 0.1 * raised_rad
            forearm_pitch = upper_pitch + 0.7 + raised_rad
        else:
            swing_gain = 0.3 if is_loaded_side and load.has_handbag else 1.0
            upper_pitch = swing_gain * angles["shoulder"]
            forearm_pitch = upper_pitch + swing_gain * np.maximum(angles["elbow"], 0)
        abduction = angles["arm_abduction"] + 3 * self._padding + 0.3 * (girth - 1)
        upper_arm = _compute_direction(upper_pitch, sign * abduction, -1)
        forearm = _compute_direction(forearm_pitch, sign * (angles["forearm_abduction"] - 0.35 * is_bent), -1)

        half_width = build.shoulder_half_width * girth**0.3 - 1.25 * build.hip_dominance
        offset = build.shoulder_offset * _FORWARD + (sign * build.shoulder_asymmetry - build.shoulder_drop) * _UP
        shoulder = self._neck + offset + sign * half_width * self._thorax_axis
        elbow = shoulder + build.upper_arm_length * build.leg_scale**0.5 * upper_arm
        wrist = elbow + build.forearm_length * build.leg_scale**0.5 * forearm
        fingers = wrist + build.hand_length * forearm

        sleeve = top.sleeve_padding + top.has_jacket * top.jacket_sleeve_padding
        shoulder_radius, elbow_radius = build.shoulder_radius * girth + sleeve, build.elbow_radius * girth + sleeve
        hand_radius = build.hand_radius * girth**0.3
        collar = self._neck - 0.01 * _FORWARD - 0.008 * _UP
        self._add_cone("top", collar, shoulder, shoulder_radius, shoulder_radius - 0.3 * sleeve)
        self._add_cone("top", shoulder, elbow, shoulder_radius, elbow_radius)
        self._add_cone("top", elbow, wrist, elbow_radius, build.wrist_radius * girth**0.5 + 0.7 * sleeve)
        self._add_cone("skin", wrist, fingers, hand_radius, 0.8 * hand_radius)
        if is_loaded_side and load.has_handbag:
            self._add_bag(fingers - load.handbag_drop * _UP)
        elif is_loaded_side and load.has_shoulder_bag:
            offset = load.bag_forward_offset * _FORWARD + load.bag_vertical_offset * _UP
            self._add_bag(offset + sign * load.bag_lateral_offset * self._pelvis_axis)

    def _add_bag(self, center: np.ndarray) -> None:
        half_length, radius = self._load.bag_half_length * _FORWARD, self._load.bag_radius
        self._add_cone("bag", center - half_length, center + half_length, radius, radius)

    def _add_backpack(self) -> None:
        load, (_, _, waist, chest, upper_chest) = self._load, self._levels
        offset = -(chest.radius + load.backpack_gap) * _FORWARD - load.backpack_drop * _UP
        for sign in _SIDE_SIGNS:
            side_offset = offset + sign * 0.03 * self._thorax_axis
            ends = upper_chest.center + side_offset, waist.center + side_offset - 0.015 * _FORWARD
            self._add_cone("bag", *ends, 0.75 * load.backpack_radius, load.backpack_radius)

    def _get_hip(self, sign: int) -> np.ndarray:
        return sign * self._build.hip_half_width * self._build.girth_scale**0.5 * self._pelvis_axis

    def _add_leg(self, sign: int, angles: dict[str, np.ndarray]) -> None:
        build, bottom, girth = self._build, self._outfit.bottom, self._build.girth_scale
        phases = (self._phases + 0.5 * (sign < 0)) % 1
        shank_pitch = angles["thigh"] - np.maximum(angles["knee"], -0.06)
        thigh = _compute_direction(angles["thigh"], sign * angles["thigh_abduction"], -1)
        shank = _compute_direction(shank_pitch, sign * angles["shank_abduction"], -1)
        hip = self._get_hip(sign)
        knee = hip + build.thigh_length * build.leg_scale * thigh
        ankle = knee + build.shank_length * build.leg_scale * shank

        is_covered = not (bottom.is_shorts or bottom.is_skirt)
        flare = bottom.flare
        cuff_padding = is_covered * (bottom.padding + 0.018 * flare)
        cuff_swing = is_covered * bottom.swing_amplitude * flare * np.sin(2 * np.pi * phases + 1)
        spheres = [
            (hip, build.hip_radius * girth + 0.6 * bottom.padding),
            ((hip + knee) / 2 + 0.004 * _FORWARD, build.thigh_radius * girth + bottom.padding),
            (knee, build.knee_radius * girth**0.7 + bottom.padding + 0.007 * flare),
            (
                0.68 * knee + 0.32 * ankle - 0.006 * _FORWARD,
                build.calf_radius * girth**0.8 + is_covered * (0.7 * bottom.padding + 0.009 * flare),
            ),
            (ankle + _stack_xyz(cuff_swing, 0, cuff_padding / 2), build.ankle_radius * girth**0.5 + cuff_padding),
        ]
        for index, ((start, start_radius), (end, end_radius)) in enumerate(pairwise(spheres)):
            self._add_cone("trousers" if is_covered or index < 2 else "skin", start, end, start_radius, end_radius)
        self._add_foot(ankle, shank_pitch + angles["ankle"] + 0.04, sign * angles["foot_yaw"], phases)

    def _add_foot(self, ankle: np.ndarray, pitch: np.ndarray, yaw: np.ndarray, phases: np.ndarray) -> None:
        shoes = self._outfit.shoes
        length = self._build.foot_length * shoes.length_scale

        def compute_heading(angle: np.ndarray) -> np.ndarray:
            return _stack_xyz(np.cos(angle) * np.cos(yaw), np.sin(yaw), np.sin(angle))

        heading, down = compute_heading(pitch), _compute_direction(pitch, 0.0, -1)
        heel = ankle - 0.12 * length * heading + (0.024 + shoes.heel_height) * down
        ball = ankle + 0.5 * length * heading + (0.028 + shoes.heel_height) * down
        # The toes stay flat on the floor during push-off, in the middle of the cycle.
        toe_pitch = pitch * (1 - 0.85 * np.exp(-(((phases - 0.5) / 0.11) ** 2)))
        toe = ball + 0.2 * length * compute_heading(toe_pitch)
        heel_radius, ball_radius, toe_radius = (shoes.bulk_scale * radius for radius in (0.019, 0.016, 0.012))
        self._add_cone("shoes", heel, ball, heel_radius, ball_radius)
        self._add_cone("shoes", ball, toe, ball_radius, toe_radius)
        self._add_cone("shoes", ankle, ball, heel_radius, ball_radius)
        self.feet.append((heel, ball))
        self._sole_heights += [heel[:, 2] - heel_radius, ball[:, 2] - ball_radius, toe[:, 2] - toe_radius]

    def _add_hem(self, thigh_pitches: list[np.ndarray]) -> None:
        """Add the part of a jacket or skirt that hangs below the waist, and that each thigh pushes along."""
        top, bottom, (pelvis, abdomen, *_) = self._outfit.top, self._outfit.bottom, self._levels
        if not (top.has_jacket or bottom.is_skirt):
            return
        jacket_length = top.coat_length if top.is_long else top.jacket_length
        length = bottom.skirt_length if bottom.is_skirt else jacket_length
        material = "trousers" if bottom.is_skirt else "top"
        radius = pelvis.radius * top.hem_scale + self._padding / 2
        ends = []
        for sign, thigh_pitch in zip(_SIDE_SIGNS, thigh_pitches, strict=True):
            direction = _compute_direction(0.55 * thigh_pitch - 0.05, 0.0, -1)
            ends.append(self._get_hip(sign) + (length - radius / 2) * direction)
            self._add_cone(material, abdomen.get_sphere(sign), ends[-1], abdomen.radius, radius)
        self._add_cone(material, ends[0], ends[1], radius, radius)
