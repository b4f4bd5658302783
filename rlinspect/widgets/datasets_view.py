from .view import View


class DatasetsView(View):
    name = "datasets"
    parts = ()

    def available(self) -> bool:
        return False
