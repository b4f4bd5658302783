from .view import View


class ReplayView(View):
    name = "replay"
    parts = ()

    def available(self) -> bool:
        return False
