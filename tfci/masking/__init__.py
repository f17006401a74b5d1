"""Finding secrets, and keeping them out of everything that tfci shows or stores."""

from tfci.masking.escapes import without_escapes
from tfci.masking.finder import Finder
from tfci.masking.masker import MASK, UNMASKED, Masker
from tfci.masking.names import is_secret_name
from tfci.masking.stream import MaskedStream

__all__ = ["MASK", "UNMASKED", "Finder", "MaskedStream", "Masker", "is_secret_name", "without_escapes"]
