"""Info columns and reward functions, which each API stack's `shaping` module applies."""
