"""Changes what a kernel declares, for settings and calls, and joins kernels into a pipeline."""

from dataclasses import replace

from language.syntax import (
    CALLER,
    Call,
    Kernel,
    Size,
    SpecError,
    for_callee,
    is_apply,
    reads,
    replace_sizes,
    sizes_in,
)


def major_axis(shape, major):
    for axis, extent in enumerate(shape):
        if extent == major:
            return axis
    for axis, extent in enumerate(shape):
        if is_apply(extent, "/") and extent.operands[0] == major:
            return axis
    raise SpecError("'major' names no axis")


def redeclare(kernel, name, **changes):
    tensor = replace(kernel.declared[name], **changes)
    return replace(kernel, declared=kernel.declared | {name: tensor})


def retype(kernel, name, format):
    """A pipeline's temporary that gets a type becomes its last output."""
    if not kernel.declared[name].is_hidden:
        return redeclare(kernel, name, format=format)
    declared = dict(kernel.declared)
    declared[name] = replace(declared.pop(name), format=format, is_hidden=False)
    return replace(kernel, declared=declared)


def accumulate(kernel, name):
    """Defines an output with `+=`."""
    statements = []
    for each in kernel.statements:
        if isinstance(each, Call):
            for formal, actual in each.bound.items():
                if actual == name and each.callee.declared[formal].is_output:
                    each = replace(each, callee=accumulate(each.callee, formal))
        elif each.left.tensor == name:
            each = replace(each, adds=True)
        statements.append(each)
    return replace(kernel, statements=tuple(statements))


def prune(kernel):
    """Leaves out the statements and the inputs that no remaining output or `where` needs."""
    needed = {name for name, tensor in kernel.tensors.items() if tensor.is_output}
    needed |= {read.tensor for each in kernel.comparisons for read in reads(each)}
    statements = []
    for each in reversed(kernel.statements):
        if isinstance(each, Call):
            if (each := _prune_call(each, kernel, needed)) is not None:
                needed |= set(each.bound.values())
                statements.insert(0, each)
        elif each.left.tensor in needed and _constant(kernel, each.left.tensor) is None:
            needed |= {read.tensor for read in reads(each.left) + reads(each.value)}
            statements.insert(0, each)
    declared = {name: tensor for name, tensor in kernel.declared.items() if name in needed}
    return replace(kernel, declared=declared, statements=tuple(statements))


def _constant(kernel, name):
    return kernel.declared[name].constant if name in kernel.declared else None


def _prune_call(call, caller, needed):
    callee = call.callee
    for formal, actual in call.bound.items():
        if not callee.declared[formal].is_output:
            continue
        if (constant := _constant(caller, actual)) is not None:
            callee = redeclare(callee, formal, is_hidden=True, constant=for_callee(constant))
        elif actual not in needed:
            format = caller.declared.get(actual, callee.declared[formal]).format
            callee = redeclare(callee, formal, is_hidden=True, format=format)
    callee = prune(callee)
    bound = {formal: actual for formal, actual in call.bound.items() if formal in callee.tensors}
    has_result = any(tensor.is_output for tensor in callee.tensors.values())
    return Call(callee, bound, call.sizes) if has_result else None


def join(name, stages):
    """A kernel that calls each (kernel, new names, given sizes) in turn."""
    declared, calls = {}, []
    for callee, names, sizes in stages:
        bound, sizes = {each: names.get(each, each) for each in callee.tensors}, dict(sizes)
        for formal, actual in bound.items():
            if actual in declared:
                shapes = callee.declared[formal].shape, declared[actual].shape
                for pair in zip(*shapes, strict=False):
                    _match_extent(*pair, sizes)
        for each in callee.size_names:
            if not each.startswith(CALLER):
                sizes.setdefault(each, Size(each))

        def outer(size, sizes=sizes):
            return sizes.get(size) or Size(size.removeprefix(CALLER))

        for formal, actual in bound.items():
            tensor = callee.declared[formal]
            if actual not in declared:
                shape = tuple(replace_sizes(extent, outer) for extent in tensor.shape)
                declared[actual] = replace(tensor, name=actual, shape=shape)
            elif tensor.is_output:
                raise SpecError(f"{actual} is given after it has appeared")
            elif declared[actual].is_output:
                declared[actual] = replace(declared[actual], is_hidden=True)
        calls.append(Call(callee, bound, sizes))
    return Kernel(name, declared, (), tuple(calls))


def _match_extent(own, joined, sizes):
    """A stage takes the sizes of a joined tensor from its shape, as a call does."""
    if isinstance(own, Size):
        if not own.name.startswith(CALLER):
            sizes.setdefault(own.name, joined)
    elif sizes_in(own) and is_apply(joined, own.operator):
        for pair in zip(own.operands, joined.operands, strict=True):
            _match_extent(*pair, sizes)
