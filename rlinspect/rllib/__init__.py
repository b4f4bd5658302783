"""The only code that imports Ray or touches RLlib's private attributes."""
