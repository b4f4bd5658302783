from .view import View


class TrainingView(View):
    name = "training"
    parts = ()

    def available(self) -> bool:
        return False
