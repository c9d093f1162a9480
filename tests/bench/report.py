"""Prints the results. A ratio is the other's time over Octile's: more is better."""

from statistics import fmean, geometric_mean

from shapes import FAMILIES

PEERS = ("deepgemm", "cublas")
COMPARED_SECTIONS = ("shapes", "others", "drawn", "swiglu", "per_tensor")
STEP_COLUMNS = ("Wall, ms", "GPU, ms", "Peak, GB", "Over BF16", "Over torchao")


def is_ours(name):
    return name.startswith(("octile", "invariant", "#", "@"))


def times(row):
    """DeepGEMM counts with the better of dependent launch on and off."""
    found = {name: trial["us"] for name, trial in row.get("trials", {}).items() if "us" in trial}
    if "deepgemm_pdl" in found:
        found["deepgemm"] = min(found.pop("deepgemm_pdl"), found.get("deepgemm", float("inf")))
    return found


def ratios(rows, other):
    return [t[other] / t["octile"] for t in map(times, rows) if other in t and "octile" in t]


def best_peer(row):
    """The name and time of the fastest that was right in this run, or that is on record."""
    trials = row.get("trials", {})
    found = {n: t for n, t in times(row).items() if not is_ours(n) and "wrong" not in trials[n]}
    found |= {f"{name} on record": time for name, time in row.get("recorded", {}).items()}
    return min(found.items(), key=lambda peer: peer[1], default=None)


def over_best_peer(rows):
    """By the row's name."""
    peers = [(row, best_peer(row)) for row in rows if "octile" in times(row)]
    return {row["name"]: peer[1] / times(row)["octile"] for row, peer in peers if peer}


def expert_groups(results):
    """The expert layers' rows, by tokens and then all together."""
    rows, groups = in_section(results, "experts"), {}
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    return groups | ({"all layers": rows} if rows else {})


def worst_shape(rows):
    """The name of the row that does least well against DeepGEMM, if that ran."""
    compared = {row["name"]: ratio for row in rows for ratio in ratios([row], "deepgemm")}
    return min(compared, key=compared.get, default="")


def fastest_schedule(row):
    """The name of the fastest that gave the right result, if any was tried beside the default."""
    right = [n for n in times(row) if n[0] in "#@" and "wrong" not in row["trials"][n]]
    if not right or "octile" not in times(row):
        return None
    return min(["octile", *right], key=times(row).get)


def is_refused(name, trial):
    """A schedule from a file may well be one that the compiler rightly refuses."""
    return name[0] == "@" and trial.get("error", "").startswith("CompileError")


def has_failed(row):
    return "error" in row or any(
        is_ours(name) and not is_refused(name, trial) and trial.keys() & {"error", "wrong"}
        for name, trial in row["trials"].items()
    )


def step_figures(row):
    """For each contender in a training step: its name, and then the cells under STEP_COLUMNS."""
    found, trials = times(row), row.get("trials", {})
    for name, time in found.items():
        trial, way = trials[name], "compiled" if "compiled" in name else "eager"
        peers = [found.get(f"{peer} {way}") for peer in ("bf16", "torchao")]
        amounts = [
            (trial.get(key), unit)
            for key, unit in (("us", 1e3), ("gpu_us", 1e3), ("peak_bytes", 1e9))
        ]
        cells = [f"{amount / unit:.2f}" if amount else "" for amount, unit in amounts]
        yield [name, *cells, *(f"{peer / time:.2f}" if peer else "" for peer in peers)]


def step_lines(row):
    text = f"{row['name']:<34}" + "".join(f"{title:>14}" for title in STEP_COLUMNS)
    for name, *cells in step_figures(row):
        text += f"\n  {name:<32}" + "".join(f"{cell:>14}" for cell in cells)
        for kernel, time in row["trials"][name].get("kernels", ()):
            text += f"\n      {time / 1e3:7.2f} ms  {kernel[:80]}"
    for name, trial in row.get("trials", {}).items():
        text += "".join(
            f"\n  {x.upper()} in {name}: {trial[x]}" for x in ("error", "wrong") if x in trial
        )
    return text + (f" FAILED: {row['error']}" if "error" in row else "")


def line(row):
    if row["section"] == "steps":
        return step_lines(row)
    trials, found = row.get("trials", {}), times(row)
    text = f"{row['name']:<29} "
    if ours := found.pop("octile", None):
        text += f"{ours:8.1f}"
        if row.get("bytes"):
            text += f" {row['bytes'] / ours / 1e3:5.0f} GB/s"
    if predicted := trials.get("octile", {}).get("predicted"):
        text += f" model {predicted:.1f}"
        text += "" if ours else f"  {trials['octile']['schedule']}"
    for name, time in found.items():
        if name[0] not in "#@":
            text += f" {name} {time:.1f}" + (f" ({time / ours:.2f}x)" if ours else "")
    if row["section"] == "experts" and ours:
        text += f" floor {row['floor_us']:.0f}"
        if peer := best_peer(row):
            text += f"  best {peer[0]} {peer[1]:.1f} ({peer[1] / ours:.2f}x)"
    for name, trial in trials.items():
        if "launches" in trial:
            parts = (f"{kernel[:28]} {time:.1f}" for kernel, time in trial["launches"])
            text += f"\n    {name}: {', '.join(parts)}"
    if (best := fastest_schedule(row)) not in (None, "octile"):
        default = trials["octile"]["schedule"].split("; ")
        changes = [part for part in trials[best]["schedule"].split("; ") if part not in default]
        text += f"\n    {best} is {ours / found[best]:.2f}x: {'; '.join(changes)}"
    if "error" in row:
        text += f" FAILED: {row['error']}"
    for kind in ("error", "wrong", "warning"):
        names = [n for n, trial in trials.items() if kind in trial and not is_refused(n, trial)]
        if names:
            more = f" and {len(names) - 1} more" if names[1:] else ""
            first = trials[names[0]][kind].partition("\n")[0]
            text += f"\n    {kind.upper()} in {names[0]}{more}: {first[:160]}"
    if refused := [trial for name, trial in trials.items() if is_refused(name, trial)]:
        reason = refused[0]["error"].partition("error: ")[2].partition("\n")[0]
        text += f"\n    {len(refused)} refused, such as: {reason[:100]}"
    return text


def groups_of(results):
    """The rows that are averaged together."""
    groups = {family: [] for family in FAMILIES} | {"all": []}
    for row in results["rows"]:
        section, group = row["section"], row["group"]
        if group.startswith("masked at"):
            names = [group if section == "shapes" else f"{section}, {group}"]
        else:
            names = [group, "all"] if section == "shapes" else [section]
        if section in COMPARED_SECTIONS:
            for name in names:
                groups.setdefault(name, []).append(row)
    return {name: rows for name, rows in groups.items() if rows}


def in_section(results, section):
    return [row for row in results["rows"] if row["section"] == section]


def tuning_gains(rows):
    tuned = [(times(row), fastest_schedule(row)) for row in rows]
    return [found["octile"] / found[best] for found, best in tuned if best]


def shares_of_copy(results):
    rows = [row for row in in_section(results, "streaming") if "octile" in times(row)]
    speeds = {row["name"]: row["bytes"] / times(row)["octile"] for row in rows}
    copy = speeds.pop("copy", None)
    return {name: speed / copy for name, speed in speeds.items()} if copy else {}


def linear_costs(results):
    """The time of `octile.linear` over the bare matmul's, and over that of its better variant."""
    costs = {"the bare matmul's time": {}, "the faster of fused and unfused": {}}
    of_matmul, of_best = costs.values()
    for row in in_section(results, "linear"):
        if ours := (found := times(row)).get("octile"):
            of_best[row["name"]] = ours / min(t for name, t in found.items() if is_ours(name))
            if "matmul" in found:
                of_matmul[row["name"]] = ours / found["matmul"]
    return {name: ratios for name, ratios in costs.items() if ratios}


def host_times(results):
    """Each call's microseconds, and their share of torch.mm's."""
    rows = map(times, in_section(results, "host"))
    return {name: (us, us / row["torch.mm"]) for row in rows for name, us in row.items()}


def first_call_means(results):
    """In milliseconds."""
    rows = [times(row) for row in in_section(results, "startup")]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row[name] for row in rows if name in row) / 1e3 for name in names}


def summary(results):
    lines = ["", ", ".join(f"{key}: {value}" for key, value in results["setup"].items())]
    for name, rows in groups_of(results).items():
        text = ""
        for other in (*PEERS, "invariant"):
            if found := ratios(rows, other):
                text += f"  over {other} {geometric_mean(found):.3f} (least {min(found):.2f})"
        if gains := tuning_gains(rows):
            text += f"  tuning gains {geometric_mean(gains):.3f} (most {max(gains):.2f})"
        if worst := worst_shape(rows):
            text += f"  worst: {worst}"
        timed = sum("octile" in times(row) for row in rows)
        lines.append(f"{name:<14}{timed:3} of {len(rows):<3}{text}")
    for name, rows in expert_groups(results).items():
        text = f"{name:<14}{sum('octile' in times(row) for row in rows):3} of {len(rows):<3}"
        if found := over_best_peer(rows):
            worst = min(found, key=found.get)
            text += f"  over the best peer {geometric_mean(found.values()):.3f}"
            text += f" (least {found[worst]:.2f})  worst: {worst}"
        if gains := tuning_gains(rows):
            text += f"  tuning gains {geometric_mean(gains):.3f} (most {max(gains):.2f})"
        lines.append(text)
    for name, found in linear_costs(results).items():
        worst, mean = max(found, key=found.get), geometric_mean(found.values())
        lines.append(f"linear takes {mean:.3f} of {name} (most {found[worst]:.2f})  worst: {worst}")
    lines += [f"{name:<34}{share:5.0%} of copy" for name, share in shares_of_copy(results).items()]
    for name, (time, share) in host_times(results).items():
        lines.append(f"{name:<26}{time:8.2f} us {share:5.0%} of torch.mm")
    for name, mean in first_call_means(results).items():
        lines.append(f"first call, {name}: {mean:.1f} ms on average")
    if failed := sum(map(has_failed, results["rows"])):
        lines.append(f"{failed} FAILED")
    return "\n".join(lines)
