"""Info columns and reward functions: the user's functions, and each API stack's way to apply them."""
