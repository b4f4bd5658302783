from .view import View


class CompareView(View):
    name = "compare"
    parts = ()

    def available(self) -> bool:
        return False
