"""Code that runs inside RolloutWorkers. It is shipped to them, as `rllib/remote` is."""
