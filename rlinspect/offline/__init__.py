"""The datasets that a built offline algorithm trains on."""

from .dataset import Dataset, Datasets
from .editing import Offline

__all__ = ["Dataset", "Datasets", "Offline"]
