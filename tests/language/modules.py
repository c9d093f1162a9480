"""Which fn or kernel a name stands for in each file: the manual's section on imports."""

import functools
import posixpath
from pathlib import Path

from language.parser import read_file
from language.syntax import SpecError

LIBRARY = Path(__file__).parents[2] / "python" / "octile" / "library"


class Module:
    """A file. `files` has the text of those that may be imported, by their paths from the spec."""

    def __init__(self, text, files, path="", importers=()):
        self.file = read_file(text)
        chain = (*importers, path)
        found = dict(_find(name, path, files) for name in self.file.imports)
        if found.keys() & set(chain):
            raise SpecError("the imports form a cycle")
        self._imports = [
            Module(text, {} if at.startswith(str(LIBRARY)) else files, at, chain)
            for at, text in found.items()
        ]

    def find(self, kind, name):
        """The (Module, definition) among the "functions" or the "kernels", or None."""
        if name in getattr(self.file, kind):
            return self, getattr(self.file, kind)[name]
        found = [each for each in self._imports if name in getattr(each.file, kind)]
        if len(found) > 1:
            raise SpecError(f"two imports define {name}")
        return found[0].find(kind, name) if found else None


def _find(name, importer, files):
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(importer), name))
    if beside in files:
        return beside, files[beside]
    path = LIBRARY / name.removeprefix("library/")
    if not path.is_file():
        raise SpecError(f"there is no {name} to import")
    return str(path), _library_text(path)


@functools.cache
def _library_text(path):
    return path.read_text(encoding="utf-8")


def files_beside(path):
    return {each.name: each.read_text(encoding="utf-8") for each in path.parent.glob("*.oct")}
