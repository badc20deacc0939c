"""The checks that scripts/gpu-check runs."""

from . import frameworks, programs, speed
from .bench import CHECKS

__all__ = ["CHECKS", "frameworks", "programs", "speed"]
