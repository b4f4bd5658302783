"""The manual's pages."""

import re

from tests.support.local_ray import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
