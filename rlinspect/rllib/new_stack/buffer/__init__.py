"""RLlib's four episode replay buffers, made editable.

A removed step stays in its episode, and the samples that would touch it are hidden: their leaf in
the priority trees is 0, or their entry in a uniform buffer's index is left out. So an edit costs no
more than the episodes that it names, and running episodes still take their next chunks.
"""
