import os


class Tuning:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
