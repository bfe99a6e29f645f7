"""Normalization of the subject IDs (names) in galleries and datasets."""

import re
import unicodedata

from gaitprint.errors import UsageError
from gaitprint.utils.limits import MAX_NAME_LENGTH

_FORBIDDEN_CATEGORIES = ("Cc", "Cs")  # control characters and surrogates
_MAX_QUOTED_LENGTH = 40
_IGNORABLE_PATTERN = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
"""Soft hyphens, zero-width spaces and direction marks, which pasted text contains. ZWJ and ZWNJ affect spelling."""
_INVISIBLE_CATEGORIES = ("Cf", "Mn", "Zs", "Zl", "Zp")
_BLANK_CHARACTERS = "\u115f\u1160\u2800\u3164\uffa0"  # Hangul fillers and the blank Braille pattern


def normalize_subject_id(name: str) -> str:
    """Return `name` stripped, NFC-normalized and without ignorable characters, so that equal spellings compare equal.

    Any script or symbol is allowed. Raise `UsageError` if `name` is invisible, too long or contains control characters.
    """
    if all(unicodedata.category(char) in _INVISIBLE_CATEGORIES or char in _BLANK_CHARACTERS for char in name):
        raise _make_invalid_name_error(name)
    return normalize_stored_subject_id(_IGNORABLE_PATTERN.sub("", name))


def normalize_stored_subject_id(name: str) -> str:
    """Normalize `name` as `normalize_subject_id` does, but keep invisible characters, which a gallery may contain."""
    name = unicodedata.normalize("NFC", name).replace("\u00a0", " ").strip()
    has_forbidden_character = any(unicodedata.category(character) in _FORBIDDEN_CATEGORIES for character in name)
    if not 0 < len(name) <= MAX_NAME_LENGTH or has_forbidden_character:
        raise _make_invalid_name_error(name)
    return name


def _make_invalid_name_error(name: str) -> UsageError:
    remedy = f"use 1 to {MAX_NAME_LENGTH} visible characters, without line breaks or control characters"
    return UsageError(ascii(name[:_MAX_QUOTED_LENGTH]), "is not a valid name", remedy)
