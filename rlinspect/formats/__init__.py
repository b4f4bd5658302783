"""Files in and out. Nothing here starts Ray, and no file is ever unpickled."""

from .reading import read_store
from .recording import load_recording, save_recording
from .writing import write_episodes

__all__ = ["load_recording", "read_store", "save_recording", "write_episodes"]
