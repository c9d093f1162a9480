"""A kernel with its sizes and data, in pieces that can be renamed or left out."""

import re
from dataclasses import dataclass, replace

INDEX_NAMES = ("t", "e", "k", "m", "n", "j", "u", "v", "g", "h")

_WORD = re.compile(r"\b[A-Za-z_]\w*")


def words(*texts):
    return {word for text in texts for word in _WORD.findall(text)}


def rename(text, names):
    return _WORD.sub(lambda match: names.get(match[0], match[0]), text)


@dataclass(frozen=True)
class Program:
    """The first four fields are declarations by name, of which those not in use are left out.

    A temporary that nothing reads is declared as an output, so that every definition is checked.
    `data` has what each tensor holds before the run, and `fixed` names the compile-time sizes.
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

    def _used(self, declarations):
        used = words(*self.conditions, *self.definitions)
        return [text for name, text in declarations.items() if name in used]

    def _all_outputs(self):
        read = words(*(definition.partition("[")[2] for definition in self.definitions))
        unread = {name: text for name, text in self.temporaries.items() if name not in read}
        return self._used(self.outputs | unread)

    @property
    def text(self):
        lines = [
            *self._used(self.functions),
            f"kernel drawn({', '.join(self._used(self.inputs))})",
            f"    -> ({', '.join(self._all_outputs())}) {{",
            *(f"  where {condition}" for condition in self.conditions),
            *(f"  {definition}" for definition in self.definitions),
            "}",
        ]
        return "\n".join(lines) + "\n"

    @property
    def fixed_sizes(self):
        """Also fixes each size that no shape tells."""
        shapes = " ".join(self._used(self.inputs) + self._all_outputs())
        return {
            name: value
            for name, value in self.sizes.items()
            if name in words(shapes)
            and (name in self.fixed or not re.search(rf"\b{name}( \+ 1)?[],]", shapes))
        }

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
        return replace(self, definitions=tuple(definitions))

    def describe(self):
        """The spec, its sizes, and the data of its smaller whole-number inputs."""
        used, fixed = words(self.text), self.fixed_sizes
        sizes = [
            f"{name}={value}{' (fixed)' if name in fixed else ''}"
            for name, value in self.sizes.items()
            if name in used
        ]
        lines = [f"# {', '.join(sizes)}"]
        for name, declaration in self.inputs.items():
            values = self.data[name]
            is_whole = "i32" in words(declaration)
            if name in used and values.size <= (40 if is_whole else 12):
                lines.append(f"# {name} = {(values.astype(int) if is_whole else values).tolist()}")
        return self.text + "\n".join(lines)
