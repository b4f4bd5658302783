"""RLlib's replay buffers, made editable.

`Contents` and `Track` are all that the rest of rlinspect sees. `episodic` has them for the new API
stack's buffers, and `rings` for the old one's.
"""
