"""RLlib's algorithms, checkpoints and modules as policies that play outside any runner."""
