"""RLlib's replay buffers, made editable.

`Contents`, `BufferEpisode` and `BufferTrajectory` are all that the rest of rlinspect sees. Each API
stack has its own kind of the three in its `buffer` package.
"""
