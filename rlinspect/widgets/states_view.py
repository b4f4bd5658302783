from .view import View


class StatesView(View):
    name = "states"
    parts = ()

    def available(self) -> bool:
        return False
