"""All that is particular to RLlib's old API stack: RolloutWorkers, Policies and sample batches."""
