"""What a built offline algorithm trains on, on either of RLlib's API stacks."""
