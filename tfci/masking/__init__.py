"""Finding secrets, and keeping them out of everything that tfci shows or stores."""

from tfci.masking.escapes import without_escapes
from tfci.masking.finder import Finder
from tfci.masking.heuristics import is_secret_name
from tfci.masking.masker import MASK, UNMASKED, MaskedStream, Masker
from tfci.masking.urls import mask_urls, without_logins

__all__ = [
    "MASK",
    "UNMASKED",
    "Finder",
    "MaskedStream",
    "Masker",
    "is_secret_name",
    "mask_urls",
    "without_escapes",
    "without_logins",
]
