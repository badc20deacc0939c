"""The checks that scripts/gpu-check runs."""

from . import counters, frameworks, programs, speed
from .bench import CHECKS

__all__ = ["CHECKS", "counters", "frameworks", "programs", "speed"]
