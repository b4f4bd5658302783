"""Plays episodes on an env of rlinspect's own, with a policy or with recorded actions."""
