"""Code that runs inside runners and learners, which need not have rlinspect installed.

`shipping` sends these files along with the calls. They may import each other and the files in
`shipping.SHARED`, by relative imports only.
"""
