"""What a synthetic subject wears and carries. Lengths are in statures. All distributions are estimates."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from gaitprint.synthetic.distributions import declare_flag, declare_normal, declare_uniform, sample_parameters

type Color = tuple[int, int, int]


@dataclass(frozen=True)
class Top:
    """A shirt, under a jacket if `has_jacket`. A jacket with `is_long` is a coat."""

    has_jacket: bool = declare_flag(0.45)
    is_long: bool = declare_flag(0.35)
    has_hood: bool = declare_flag(0.35)
    shirt_padding: float = declare_uniform(0.002, 0.010)
    sleeve_padding: float = declare_uniform(0, 0.004)
    jacket_padding: float = declare_uniform(0.002, 0.026)
    jacket_sleeve_padding: float = declare_uniform(0.003, 0.016)
    collar_padding: float = declare_uniform(0, 0.02)
    jacket_length: float = declare_uniform(-0.01, 0.06)  # below the hip joint
    coat_length: float = declare_uniform(0.06, 0.27)  # below the hip joint
    hem_scale: float = declare_uniform(0.9, 1.2)  # relative to the pelvis
    hood_offset: float = declare_uniform(0.04, 0.07)  # behind the neck
    hood_radius: float = declare_uniform(0.022, 0.043)
    fold_seed: float = declare_uniform(0, 1e6)  # seeds how the padding varies along the torso


@dataclass(frozen=True)
class Bottom:
    """Trousers, shorts or a skirt."""

    is_shorts: bool = declare_flag(0.12)
    is_skirt: bool = declare_flag(0.05)
    padding: float = declare_uniform(0.001, 0.012)
    flare: float = declare_uniform(0, 1)  # 0 is tight at the ankle, 1 is wide
    swing_amplitude: float = declare_uniform(0, 0.012)  # of the cloth around the ankle, at full flare
    skirt_length: float = declare_uniform(0.12, 0.33)  # below the hip joint


@dataclass(frozen=True)
class Shoes:
    """Footwear. `*_scale` fields are relative to the foot."""

    length_scale: float = declare_uniform(0.96, 1.06)
    bulk_scale: float = declare_uniform(0.95, 1.45)
    heel_height: float = declare_uniform(0, 0.012)


@dataclass(frozen=True)
class Hair:
    """A hairstyle, with a tail of hair behind the head if `is_long`."""

    is_long: bool = declare_flag(0.33)
    thickness: float = declare_uniform(0, 0.007)
    crown_height: float = declare_uniform(0.006, 0.02)
    crown_scale: float = declare_uniform(0.92, 1.02)  # relative to the skull
    tail_offset: float = declare_uniform(0.035, 0.075)  # behind the center of the skull
    tail_drop: float = declare_uniform(0, 0.13)
    tail_root_radius: float = declare_uniform(0.025, 0.048)
    tail_tip_radius: float = declare_uniform(0.012, 0.04)


@dataclass(frozen=True)
class Outfit:
    """The shape of the garments and the hair. `Palette` holds their colors."""

    top: Top = field(default_factory=Top)
    bottom: Bottom = field(default_factory=Bottom)
    shoes: Shoes = field(default_factory=Shoes)
    hair: Hair = field(default_factory=Hair)

    def resample_garments(self, rng: np.random.Generator, probability: float) -> Outfit:
        """Return this outfit with each garment sampled again, with about `probability`."""
        changes = {
            item.name: sample_parameters(type(getattr(self, item.name)), rng)
            for item in fields(self)
            if rng.random() < probability * _RELATIVE_CHANGE_RATES[item.name]
        }
        return replace(self, **changes)

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> Outfit:
        return cls(*(sample_parameters(garment, rng) for garment in (Top, Bottom, Shoes, Hair)))  # type: ignore[arg-type]


_RELATIVE_CHANGE_RATES = {"top": 1.15, "bottom": 0.85, "shoes": 0.8, "hair": 0.4}
"""People change their top most often, and their hairstyle least often."""


@dataclass(frozen=True)
class Load:
    """What is carried on one walk, and how the arms are held."""

    has_backpack: bool = declare_flag(0.10)
    has_shoulder_bag: bool = declare_flag(0.09)
    has_handbag: bool = declare_flag(0.06)
    has_cap: bool = declare_flag(0.05)
    has_hands_in_pockets: bool = declare_flag(0.07)
    has_raised_arm: bool = declare_flag(0.06)
    is_holding_strap: bool = declare_flag(0.5)
    is_on_right_side: bool = declare_flag(0.5)
    raised_elbow_rad: float = declare_uniform(0, 1.5)
    backpack_lean_rad: float = declare_uniform(0, 0.06)
    backpack_radius: float = declare_uniform(0.035, 0.075)
    backpack_gap: float = declare_uniform(0, 0.04)
    backpack_drop: float = declare_uniform(0, 0.07)
    bag_radius: float = declare_uniform(0.03, 0.07)
    bag_half_length: float = declare_uniform(0, 0.07)
    handbag_drop: float = declare_uniform(0.04, 0.12)  # below the fingers
    bag_forward_offset: float = declare_normal(-0.02, 0.05)  # this and the next two are from the pelvis
    bag_lateral_offset: float = declare_uniform(0.07, 0.13)
    bag_vertical_offset: float = declare_uniform(-0.03, 0.12)
    visor_length: float = declare_uniform(0, 0.085)


@dataclass(frozen=True)
class Palette:
    """BGR colors in 0-255, and the texture of the cloth. `texture_contrast` is a fraction of the brightness."""

    top: Color = (150, 80, 40)
    trousers: Color = (60, 50, 45)
    skin: Color = (120, 150, 200)
    hair: Color = (30, 35, 45)
    shoes: Color = (25, 25, 25)
    bag: Color = (35, 50, 70)
    texture_seed: int = 0
    texture_contrast: float = 0.1

    @classmethod
    def from_seed(cls, seed: int) -> Palette:
        """Return a palette with a random top, random dark trousers and a random texture."""
        rng = np.random.default_rng([seed, 1])

        def sample_color(max_level: int) -> Color:
            blue, green, red = rng.integers(20, max_level, 3).tolist()
            return blue, green, red

        return cls(top=sample_color(190), trousers=sample_color(100), texture_seed=seed)
