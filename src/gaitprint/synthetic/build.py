"""The dimensions of a synthetic subject's body."""

from dataclasses import dataclass

from gaitprint.synthetic.distributions import declare_log_normal, declare_normal, declare_uniform


@dataclass(frozen=True)
class Build:
    """Lengths, radii and offsets in statures. Offsets are positive forward. `*_scale` fields are ratios.

    The median limb lengths are within 0.01 of the segment tables of de Leva (1996) and Plagenhoef et al. (1983).
    All other medians, and all standard deviations, are estimates, adjusted so that the mean silhouette resembles that
    of CASIA-B subjects 001-074.
    """

    girth_scale: float = declare_log_normal(1, 0.10)
    leg_scale: float = declare_log_normal(1, 0.028)  # lengthens the limbs and shortens the torso
    hip_dominance: float = declare_uniform(-0.004, 0.004)  # widens the hips, and narrows the waist and shoulders

    lumbar_length: float = declare_log_normal(0.125, 0.04)
    thorax_length: float = declare_log_normal(0.175, 0.035)
    pelvis_offset: float = declare_normal(-0.008, 0.004)
    pelvis_half_depth: float = declare_log_normal(0.061, 0.055)
    pelvis_half_width: float = declare_log_normal(0.098, 0.03)
    abdomen_offset: float = declare_normal(0, 0.004)
    abdomen_half_depth: float = declare_log_normal(0.059, 0.055)
    abdomen_half_width: float = declare_log_normal(0.091, 0.03)
    waist_offset: float = declare_normal(0, 0.004)
    waist_half_depth: float = declare_log_normal(0.057, 0.055)
    waist_half_width: float = declare_log_normal(0.084, 0.04)
    chest_offset: float = declare_normal(0, 0.004)
    chest_half_depth: float = declare_log_normal(0.064, 0.055)
    chest_half_width: float = declare_log_normal(0.092, 0.03)
    upper_chest_offset: float = declare_normal(-0.007, 0.004)
    upper_chest_half_depth: float = declare_log_normal(0.050, 0.055)
    upper_chest_half_width: float = declare_log_normal(0.086, 0.03)

    neck_length: float = declare_log_normal(0.108, 0.06)  # to the center of the skull
    neck_radius: float = declare_log_normal(0.033, 0.055)
    neck_roll_rad: float = declare_normal(0, 0.03)
    skull_radius: float = declare_log_normal(0.047, 0.054)
    occiput_length: float = declare_log_normal(0.013, 0.25)
    chin_offset: float = declare_log_normal(0.03, 0.12)
    chin_drop: float = declare_log_normal(0.048, 0.08)
    chin_radius: float = declare_log_normal(0.021, 0.1)

    shoulder_half_width: float = declare_log_normal(0.095, 0.05)
    shoulder_offset: float = declare_normal(-0.004, 0.007)
    shoulder_drop: float = declare_log_normal(0.046, 0.16)
    shoulder_asymmetry: float = declare_normal(0, 0.002)  # raises the left shoulder and lowers the right
    upper_arm_length: float = declare_log_normal(0.172, 0.03)
    forearm_length: float = declare_log_normal(0.148, 0.03)
    hand_length: float = declare_log_normal(0.07, 0.15)
    shoulder_radius: float = declare_log_normal(0.029, 0.055)
    elbow_radius: float = declare_log_normal(0.022, 0.055)
    wrist_radius: float = declare_log_normal(0.015, 0.055)
    hand_radius: float = declare_log_normal(0.017, 0.055)

    hip_half_width: float = declare_log_normal(0.046, 0.055)
    thigh_length: float = declare_log_normal(0.243, 0.025)
    shank_length: float = declare_log_normal(0.243, 0.025)
    foot_length: float = declare_log_normal(0.15, 0.045)
    hip_radius: float = declare_log_normal(0.051, 0.055)
    thigh_radius: float = declare_log_normal(0.044, 0.055)
    knee_radius: float = declare_log_normal(0.031, 0.055)
    calf_radius: float = declare_log_normal(0.032, 0.055)
    ankle_radius: float = declare_log_normal(0.018, 0.055)
