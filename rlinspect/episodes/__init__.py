"""Episodes as the user sees them."""

from .collection import Episodes
from .episode import AgentEpisode, Episode

__all__ = ["AgentEpisode", "Episode", "Episodes"]
