"""Makes a Kernel of a spec: resolves its fns, parameters, settings, calls and pipelines."""

from dataclasses import dataclass

from language import signatures
from language.formats import FORMATS
from language.functions import ARITIES
from language.modules import Module
from language.parser import CallStatement, Stage, Template, read_pipeline
from language.syntax import (
    CALLER,
    COMPARISONS,
    REDUCTIONS,
    Apply,
    Call,
    Definition,
    Index,
    Kernel,
    Number,
    Read,
    Size,
    SpecError,
    Tensor,
    flatten,
    for_callee,
    indices,
    is_apply,
    is_read,
    reads,
    walk,
)

_OPERATORS = ("+", "-", "*", "/", "%", "neg", "and", "or", *COMPARISONS)
_BUILT_IN = ARITIES | dict.fromkeys(REDUCTIONS, 1) | {"select": 3, "i32": 1}
_MOST_DEPTH = 32


@dataclass(frozen=True)
class _Named:
    """A parameter's value that is a name, with where it was written: the file, and the caller."""

    name: str
    module: Module
    caller: str = ""
    operands = ()


def _passed_down(value):
    if isinstance(value, _Named):
        return _Named(value.name, value.module, CALLER + value.caller)
    return for_callee(value)


def parse(text, files=None):
    """The spec's own kernels, by name. `files` has the text of those that lie beside it."""
    module = Module(text, files or {})
    return {name: _Names(module).kernel(Stage(name, {}))[0] for name in module.file.kernels}


def parse_kernel(text, pipeline, files=None):
    """One kernel, which is named as it would be for compiling."""
    names, stages = _Names(Module(text, files or {})), read_pipeline(pipeline)
    if len(stages) == 1 and not stages[0].settings:
        return names.kernel(stages[0])[0]
    return names.build(Template(stages[0].name, {}, stages))


def _is_named(value, *names):
    return isinstance(value, _Named) and value.name in names


def _spans(node):
    """Whether an extent or a subscript is divided by `whole`, and so is left out."""
    return is_apply(node, "/") and _is_named(node.operands[1], "whole")


class _Names:
    """What the names mean in one kernel or one fn. `values` has its parameters."""

    def __init__(self, module, values=None, depth=0, caller=""):
        if depth > _MOST_DEPTH:
            raise SpecError("a kernel or a fn calls itself")
        self.module, self.values, self.depth = module, values or {}, depth
        self.scalars, self.caller = set(), caller

    # Expressions

    def expression(self, node):
        if isinstance(node, Index | Size):
            if node.name in self.scalars:
                return Read(node.name, ())
            own = Size(self.caller + node.name) if isinstance(node, Size) else node
            return self.values.get(node.name, own)
        if isinstance(node, Number):
            return node
        operands = tuple(map(self.expression, node.operands))
        if is_read(node):
            return Read(node.tensor, tuple(each for each in operands if not _spans(each)))
        if node.operator in _OPERATORS:
            return Apply(node.operator, operands)
        return self.apply(self.named(node.operator), operands)

    def named(self, name):
        value = self.values.get(name)
        return value if isinstance(value, _Named) else _Named(name, self.module, self.caller)

    def apply(self, callee, operands):
        name = callee.name
        if found := callee.module.find("functions", name):
            module, function = found
            if len(operands) != len(function.parameters):
                raise SpecError(f"{name} takes {len(function.parameters)} arguments")
            values = dict(zip(function.parameters, operands, strict=True))
            return _Names(module, values, self.depth + 1, callee.caller).expression(function.body)
        if name == "clamp" and len(operands) == 3:
            return Apply("minimum", (Apply("maximum", operands[:2]), operands[2]))
        if name in ("max", "min") and len(operands) == 2:
            return Apply(f"{name}imum", operands)
        if _BUILT_IN.get(name) != len(operands):
            raise SpecError(f"{name} is no function of {len(operands)} arguments")
        return Apply(name, operands)

    def value(self, node):
        """The value of a setting or of a parameter's default."""
        if isinstance(node, Index) and node.name not in self.values:
            return _Named(node.name, self.module)
        value = self.expression(node)
        if indices(value) or reads(value):
            raise SpecError("a setting takes an expression of sizes")
        return value

    # Kernels

    def kernel(self, stage, passed_on=()):
        """The kernel with its settings, the new names of its tensors, and the sizes it is given."""
        named = self.named(stage.name)
        if not (found := named.module.find("kernels", named.name)):
            raise SpecError(f"{named.name} is no kernel")
        module, template = found
        settings = {key: self.value(node) for key, node in stage.settings.items()}
        settings.update(passed_on)
        inner = _Names(module, {}, self.depth + 1)
        for name, default in template.parameters.items():
            is_set = name in settings
            inner.values[name] = (
                _passed_down(settings.pop(name)) if is_set else inner.value(default)
            )
        kernel = inner.build(template)
        # A kernel that stands for another passes on the settings that are not for its own tensors.
        others = [
            key for key in settings if key[0].islower() and key.split(".")[0] not in kernel.declared
        ]
        if others and len(template.stages) == 1:
            others = {key: _passed_down(settings.pop(key)) for key in others}
            kernel = signatures.join(template.name, [inner.kernel(*template.stages, others)])
        return _apply_settings(kernel, settings)

    def build(self, template):
        if template.stages:
            return signatures.join(template.name, [self.kernel(each) for each in template.stages])
        declared = {each.name: self.tensor(each) for each in template.declarations}
        self.scalars = {name for name, tensor in declared.items() if tensor.by_value}
        conditions = map(self.expression, template.conditions)
        comparisons = tuple(link for each in conditions for link in flatten(each, "and"))
        if not all(is_apply(each, *COMPARISONS) for each in comparisons):
            raise SpecError("a where takes comparisons")
        statements = tuple(
            self.call(each) if isinstance(each, CallStatement) else self.definition(each)
            for each in template.statements
        )
        return Kernel(template.name, declared, comparisons, statements)

    def definition(self, written):
        left, value = self.expression(written.left), self.expression(written.value)
        if any(isinstance(each, _Named) for node in (left, value) for each in walk(node)):
            raise SpecError("a parameter that is no number is used as one")
        return Definition(left, written.adds, value)

    def tensor(self, declaration):
        name, format, shape, major, multiple, is_output = declaration
        if (format := self.named(format).name) not in FORMATS:
            raise SpecError(f"{format} is no type")
        written = tuple(map(self.expression, shape or ()))
        kept = [axis for axis, extent in enumerate(written) if not _spans(extent)]
        axis = None if major is None else signatures.major_axis(written, self.expression(major))
        return Tensor(
            name,
            format,
            tuple(written[each] for each in kept),
            kept.index(axis) if axis in kept else len(kept) - 1,
            self.expression(multiple),
            is_output,
            by_value=shape is None,
        )

    def call(self, statement):
        callee, names, sizes = self.kernel(statement.stage)
        if names:
            raise SpecError("only a pipeline renames tensors")
        inputs = [name for name, tensor in callee.tensors.items() if not tensor.is_output]
        outputs = [name for name in callee.tensors if name not in inputs]
        if (len(inputs), len(outputs)) != (len(statement.arguments), len(statement.results)):
            raise SpecError(f"{callee.name} has other numbers of inputs and outputs")
        bound = {}
        for formal, argument in zip(inputs, statement.arguments, strict=True):
            if isinstance(argument, Index) and argument.name not in self.values:
                bound[formal] = argument.name
            else:
                constant = for_callee(self.value(argument))
                callee = signatures.redeclare(callee, formal, is_hidden=True, constant=constant)
        for formal, result in zip(outputs, statement.results, strict=True):
            if result == "_":
                callee = signatures.redeclare(callee, formal, is_hidden=True)
            else:
                bound[formal] = result
                callee = signatures.accumulate(callee, formal) if statement.adds else callee
        return Call(callee, bound, sizes)


def _apply_settings(kernel, settings):
    names, sizes, has_left = {}, {}, False
    for key, value in settings.items():
        name, _, attribute = key.partition(".")
        if name not in kernel.declared:
            if attribute or not name[0].isupper() or isinstance(value, _Named):
                raise SpecError(f"{kernel.name} has no {name} to set")
            sizes[name] = value
        elif attribute == "major":
            axis = signatures.major_axis(kernel.declared[name].shape, value)
            kernel = signatures.redeclare(kernel, name, major=axis)
        elif attribute == "accumulate":
            kernel = signatures.accumulate(kernel, name) if value.value else kernel
        elif attribute:
            raise SpecError(f"a tensor has no {attribute}")
        elif _is_named(value, *FORMATS):
            kernel = signatures.retype(kernel, name, value.name)
        elif _is_named(value, "none"):
            if not kernel.declared[name].is_output:
                raise SpecError("only an output can be dropped")
            kernel, has_left = signatures.redeclare(kernel, name, is_hidden=True), True
        elif isinstance(value, _Named):
            names[name] = value.name
        else:
            kernel = signatures.redeclare(kernel, name, is_hidden=True, constant=for_callee(value))
            has_left = True
    return signatures.prune(kernel) if has_left else kernel, names, sizes
