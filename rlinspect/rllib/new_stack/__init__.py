"""The driver's side of RLlib's new API stack: EnvRunners, Learners and episodes."""
