"""Draws each form of `where`."""

import numpy as np

from language.draft import Axis, Use, element

EXPERTS = Axis("E")


def index(draft, axis=None, other_than=(), tied=True):
    """A conditioned index, which is often one that another condition has."""
    known = [
        Use(name, own)
        for name, own in draft.conditioned.items()
        if axis in (None, own) and name not in [use.name for use in other_than]
    ]
    if known and draft.chance(0.6):
        use = draft.pick(known)
    else:
        use = Use(draft.unused_name(()), axis or draft.pick(draft.axes))
        draft.conditioned[use.name] = use.axis
    if tied:
        draft.tied.add(use.name)
    return use


def _bound(draft, member, keys):
    axes = [key.axis for key in keys]
    values = draft.between(axes, -1, draft.length(member.axis) + 1)
    if not keys:
        return draft.whole_scalar("c", values)
    return element(draft.whole_input("c", axes, values), keys)


def count(draft, member=None, keys=None):
    member = member or index(draft, tied=False)
    if keys is None:
        keys = [index(draft, other_than=[member])] if draft.chance(0.5) else []
    bound = _bound(draft, member, keys)
    forms = {"{m} < {b}": 6, "{b} > {m}": 1, "{m} >= {b}": 1, "{m} <= {b}": 1, "{m} + 1 < {b}": 1}
    return draft.pick(forms).format(m=member, b=bound)


def window(draft):
    member = index(draft, tied=False)
    if draft.chance(0.5):
        return f"{_bound(draft, member, [])} <= {member} < {_bound(draft, member, [])}"
    forms = ["{m} >= 1", "{m} < 3", "2 * {m} < {size}", "{m} + 1 < {size}", "{m} != 1"]
    forms += ["{m} % 2 == 0", "{m} < min({size}, 4)"]
    return draft.pick(forms).format(m=member, size=member.axis.size)


def _owner(draft, member):
    axis = EXPERTS if draft.chance(0.8) else draft.pick(draft.axes)
    name = draft.unused_name(())
    draft.conditioned[name] = axis
    draft.owners.append((name, member.name))
    return Use(name, axis)


def ranges(draft, member=None, multiple=None):
    member = member or index(draft, tied=False)
    owner = _owner(draft, member)
    draft.tied.add(owner.name)
    multiple = multiple or (draft.block(member.axis) if draft.chance(0.2) else 1)
    length, owners = draft.length(member.axis), draft.length(owner.axis)
    # Some ranges reach past an end of the axis.
    slack = 2 if draft.chance(0.2) else 0
    cuts = np.sort(draft.numbers.integers(-slack, length + slack, owners + 1, endpoint=True))
    if draft.chance(0.5):
        cuts[0], cuts[-1] = 0, max(length + multiple - 1, cuts[-1])
        cuts = np.maximum(cuts, 0)
    cuts = cuts // multiple * multiple
    if draft.chance(0.5):
        name = draft.whole_input("cuts", [owner.axis._replace(plus=1)], cuts, multiple)
        begin, end = f"{name}[{owner}]", f"{name}[{owner} + 1]"
    else:
        # These have gaps, may be in any order, and now and then overlap.
        ends = cuts[1:] - draft.between([owner.axis], -2 if draft.chance(0.1) else 0, 1)
        order = draft.numbers.permutation(owners) if draft.chance(0.3) else np.arange(owners)
        begin = element(draft.whole_input("begin", [owner.axis], cuts[order], multiple), [owner])
        end = element(draft.whole_input("end", [owner.axis], ends[order]), [owner])
    draft.ranges.append((owner, member, begin))
    forms = {
        "{b} <= {m} < {e}": 7,
        "{b} <= {m}, {m} < {e}": 1,
        "{m} < {e} and {m} >= {b}": 1,
        "{e} > {m} >= {b}": 1,
    }
    return draft.pick(forms).format(b=begin, m=member, e=end)


def equality(draft, member=None, block=None):
    member = member or index(draft)
    draft.tied.add(member.name)
    keys = [member]
    if block or (member.can_split and draft.chance(0.2)):
        keys = [member._replace(block=block or draft.block(member.axis))]
    elif draft.chance(0.08):
        keys.append(index(draft, other_than=keys))
    owner, axes = _owner(draft, member), [key.fits for key in keys]
    length = draft.length(owner.axis)
    values = draft.between(axes, *((-1, length) if draft.chance(0.6) else (0, max(length - 1, 0))))
    loaded = element(draft.whole_input("to", axes, values), keys)
    return f"{owner} == {loaded}" if draft.chance(0.5) else f"{loaded} == {owner}"


def on_data(draft):
    keys = []
    for _ in range(draft.pick({0: 1, 1: 7, 2: 2})):
        keys.append(index(draft, other_than=keys))
    axes = [key.axis for key in keys]
    if draft.chance(0.5):
        name = draft.real_input(axes)
    else:
        name = draft.whole_input("mask", axes, draft.between(axes, -1, 2))
    return f"{element(name, keys)} {draft.pick(['> 0', '>= 0', '!= 0', '< 2', '== 1'])}"


def between_indices(draft):
    first = index(draft, tied=False)
    second = index(draft, other_than=[first], tied=False)
    forms = {"{} <= {}": 4, "{} < {}": 2, "{} != {}": 1, "{} == {}": 1, "{}/2 == {}/2": 1}
    return draft.pick(forms | {"{} + {} < 5": 1}).format(first, second)


FORMS = {count: 3, window: 1, ranges: 4, equality: 4, on_data: 2, between_indices: 2}


def draw_conditions(draft):
    for _ in range(draft.pick({0: 3, 1: 5, 2: 2, 3: 0.6})):
        if len(draft.conditioned) < 4:
            draft.conditions.append(draft.pick(FORMS)(draft))
