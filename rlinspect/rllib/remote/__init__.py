"""Code that runs inside runners and learners, which need not have rlinspect installed.

`shipping` sends this package along with the calls, and all that it imports from rlinspect.
"""
