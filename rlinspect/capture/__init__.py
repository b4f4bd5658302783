"""From an env's resets and steps to events. It knows Gymnasium and not Ray.

`rlinspect.record` and the taps on RLlib's runners are both built from these parts.
"""
