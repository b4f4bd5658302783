"""The old API stack's replay buffers, made editable.

RLlib keeps a ring of one-row batches for each policy, with the n-step sums baked in. Here the rows
are gathered into trajectories. An edit bakes the rows that it affects anew, and takes out of RLlib's
ring those that must not be drawn, so RLlib samples as it always does.
"""
