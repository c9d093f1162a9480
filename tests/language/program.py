"""A kernel with its sizes and data, in pieces that can be renamed or left out."""

import functools
import re
from dataclasses import dataclass, field, replace

from language.compose import parse_kernel
from language.formats import WHOLE
from language.functions import ARITIES
from language.syntax import Number, Size, is_apply

INDEX_NAMES = ("t", "e", "k", "m", "n", "j", "u", "v", "g", "h")
KERNEL, SPEC = "drawn", "drawn.oct"

_WORD = re.compile(r"\b[A-Za-z_]\w*")


def words(*texts):
    return {word for text in texts for word in _WORD.findall(text)}


def rename(text, names):
    return _WORD.sub(lambda match: names.get(match[0], match[0]), text)


def sides(statement):
    """The names that a definition or a call defines, and those that it uses."""
    defined = re.match(r"[\w, ]+", statement)[0]
    return words(defined), words(statement[len(defined) :])


def shuffled_names(random, names):
    return dict(zip(names, random.sample(list(names), len(names)), strict=True))


@dataclass(frozen=True)
class Callee:
    """A kernel that another calls. It is drawn with its caller's sizes, and printed with others.

    Attributes:
        file: The file that holds it, or None for its caller's.
        size_names: What it calls each size. Its caller sets the size K as NAME_K.
        parameters: For each, (its default, a pattern for the text that it takes the place of).
    """

    program: "Program"
    file: str | None
    size_names: dict
    parameters: dict

    def items(self, name, file):
        defaults = ", ".join(f"{key} = {value}" for key, (value, _) in self.parameters.items())
        header = f"{name}<{defaults}>" if defaults else name
        return self.program.items(header, file, self._dress)

    def _dress(self, text):
        for name, (_, pattern) in self.parameters.items():
            text = re.sub(pattern, name, text)
        return rename(text, self.size_names)

    def renamed(self, random, caller):
        """Gives other names to its indices and sizes, and its caller's to its temporaries."""
        program, names = self.program.renamed(random), shuffled_names(random, INDEX_NAMES)
        own = [name for name in program.temporaries if name not in program.output_names]
        spare = [name for name in caller.temporaries if name not in program.data]
        names |= zip(own, spare, strict=False)
        program = replace(
            program,
            conditions=tuple(rename(each, names) for each in program.conditions),
            definitions=tuple(rename(each, names) for each in program.definitions),
        )
        return replace(self, program=program, size_names=shuffled_names(random, self.size_names))


@dataclass(frozen=True)
class Program:
    """The first four fields are declarations by name, of which those not in use are left out.

    A temporary that nothing reads is declared as an output, so that every definition is checked.

    Attributes:
        functions: The fn, or the import, that each name needs.
        definitions: The definitions and the calls.
        fixed: The compile-time sizes.
        data: What each tensor holds before the run.
        library: The text of files that are imported as they are.
        settings: Those with which the kernel is compiled, such as "y3 = none".
        stages: The further stages of a pipeline that starts with the kernel.
    """

    inputs: dict
    outputs: dict
    temporaries: dict
    functions: dict
    conditions: tuple
    definitions: tuple
    sizes: dict
    fixed: frozenset
    data: dict
    callees: dict = field(default_factory=dict)
    library: dict = field(default_factory=dict)
    settings: tuple = ()
    stages: tuple = ()

    @functools.cached_property
    def _words(self):
        return words(*self.conditions, *self.definitions)

    @property
    def input_names(self):
        return [name for name in self.inputs if name in self._words]

    @property
    def output_names(self):
        read = set().union(*(sides(each)[1] for each in self.definitions))
        read |= words(*self.conditions)
        unread = [name for name in self.temporaries if name not in read]
        return [name for name in [*self.outputs, *unread] if name in self._words]

    def items(self, header, file, dress=lambda text: text):
        """Each import, fn and kernel that the program needs, as (its file, its text)."""
        used, size_names = self._words | words(*self.stages), {}
        for name, callee in self.callees.items():
            if name in used:
                if callee.file is not None:
                    yield file, f'import "{callee.file}"'
                yield from callee.items(name, callee.file or file)
                size_names |= {f"{name}_{key}": own for key, own in callee.size_names.items()}
        for name, text in self.functions.items():
            # A fn that hides a built-in must leave the other built-ins alone, even if it is unused.
            if name in used or name in ARITIES:
                yield file, text
        declarations = self.inputs | self.outputs | self.temporaries
        lines = [
            f"({', '.join(declarations[name] for name in self.input_names)})",
            f"    -> ({', '.join(declarations[name] for name in self.output_names)}) {{",
            *(f"  where {condition}" for condition in self.conditions),
            *(f"  {definition}" for definition in self.definitions),
            "}",
        ]
        body = rename(dress("\n".join(lines)), size_names)
        yield file, f"kernel {header}{body}"

    @functools.cached_property
    def files(self):
        """The text of the spec, and of each file that it imports."""
        settings = ", ".join(each for each in self.settings if words(each) & self._words)
        is_plain = not settings and not self.stages
        items = list(self.items(KERNEL if is_plain else "body", SPEC))
        if not is_plain:
            first = f"body<{settings}>" if settings else "body"
            items.append((SPEC, f"kernel {KERNEL} = {' | '.join([first, *self.stages])}"))
        files = {SPEC: ""}
        for file, text in dict.fromkeys(items):
            files[file] = files.get(file, "") + text + "\n"
        everything = "".join(files.values())
        return files | {name: text for name, text in self.library.items() if name in everything}

    @property
    def text(self):
        return self.files[SPEC]

    @functools.cached_property
    def kernel(self):
        return parse_kernel(self.text, KERNEL, self.files)

    @property
    def fixed_sizes(self):
        """Also fixes each size that no shape tells."""
        told = told_sizes(self.kernel) - self.fixed
        return {name: self.sizes[name] for name in sorted(self.kernel.size_names - told)}

    def renamed(self, random):
        """Each definition calls the indices that no `where` mentions by other such names."""
        free = [name for name in INDEX_NAMES if name not in words(*self.conditions)]
        # Half the time all definitions crowd onto the same few names, which invites capture.
        crowded = random.random() < 0.5
        definitions = []
        for definition in self.definitions:
            own = [name for name in free if name in words(definition)]
            others = random.sample(free[: len(own)] if crowded else free, len(own))
            definitions.append(rename(definition, dict(zip(own, others, strict=True))))
        callees = {name: each.renamed(random, self) for name, each in self.callees.items()}
        return replace(self, definitions=tuple(definitions), callees=callees)

    def describe(self):
        """The files, the sizes, and the data of the smaller inputs."""
        fixed = self.fixed_sizes
        sizes = [
            f"{name}={self.sizes[name]}{' (fixed)' if name in fixed else ''}"
            for name in sorted(self.kernel.size_names)
        ]
        lines = [f"# {', '.join(sizes)}"]
        for name, tensor in self.kernel.tensors.items():
            values, is_whole = self.data[name], tensor.format in WHOLE
            if not tensor.is_output and values.size <= (40 if is_whole else 12):
                lines.append(f"# {name} = {(values.astype(int) if is_whole else values).tolist()}")
        lines += [
            f"# The file {name}:\n{text}" for name, text in self.files.items() if name != SPEC
        ]
        return self.text + "\n".join(lines)


def told_sizes(kernel):
    """The sizes that a call can read off the tensors' shapes."""
    extents = [extent for tensor in kernel.tensors.values() for extent in tensor.shape]
    for extent in list(extents):
        if is_apply(extent, "+", "*"):
            rest = [each for each in extent.operands if not isinstance(each, Number)]
            extents += rest if len(rest) == 1 else []
    return {extent.name for extent in extents if isinstance(extent, Size)}
