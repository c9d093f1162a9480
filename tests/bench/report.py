"""Prints and plots the results. A ratio is the other's time over Octile's: more is better."""

import re
from statistics import fmean, geometric_mean

PEERS = ("deepgemm", "cublas")


def times(row):
    """DeepGEMM counts with the better of dependent launch on and off."""
    found = dict(row.get("us", {}))
    if "deepgemm_pdl" in found:
        found["deepgemm"] = min(found.pop("deepgemm_pdl"), found.get("deepgemm", float("inf")))
    return found


def ratios(rows, other):
    return [t[other] / t["octile"] for t in map(times, rows) if other in t]


def extra_schedules(row):
    """Those that gave the right result, the fastest first."""
    good = [name for name in times(row) if name[0] == "#" and name not in row["notes"]]
    return sorted(good, key=row["us"].get)


def one_line(schedule):
    body = re.sub(r"#.*|^\s*schedule[^{]*\{|\}", "", schedule, flags=re.MULTILINE)
    return "; ".join(part.strip() for part in body.splitlines() if part.strip())


def line(row):
    text = f"{row['name']:<34}"
    if "error" in row:
        return f"{text} FAILED: {row['error']}"
    found = times(row)
    ours = found.pop("octile")
    text += f"{ours:10.1f} us"
    if row.get("bytes"):
        text += f"  {row['bytes'] / ours / 1e3:6.0f} GB/s"
    for name, time in found.items():
        if name[0] != "#":
            text += f"  {name} {time:.1f} ({time / ours:.2f}x)"
    if extra := extra_schedules(row):
        best = extra[0]
        text += f"\n    {ours / found[best]:.2f}x with {best}: {one_line(row['schedules'][best])}"
    for name, note in row.get("notes", {}).items():
        text += f"\n    {name}: {note.splitlines()[0][:150]}"
    return text


def summary(results):
    rows = [row for row in results["rows"] if "error" not in row]
    sections = {}
    for row in rows:
        sections.setdefault(row["section"], []).append(row)
    lines = ["", ", ".join(f"{key}: {value}" for key, value in results["setup"].items())]

    groups = {}
    for row in sections.get("shapes", []):
        groups.setdefault(row["group"], []).append(row)
    groups["all shapes"] = sections.get("shapes", [])
    groups |= {name: sections.get(name, []) for name in ("swiglu", "per_tensor")}
    for name, members in groups.items():
        text = ""
        for peer in PEERS:
            if found := ratios(members, peer):
                text += f"  over {peer} {geometric_mean(found):.3f} (worst {min(found):.2f})"
        if gains := [
            max(row["us"]["octile"] / row["us"][extra[0]], 1)
            for row in members
            if (extra := extra_schedules(row))
        ]:
            text += f"  tuning gains {geometric_mean(gains):.3f}"
        if text:
            lines.append(f"{name:<11}{len(members):3}{text}")

    speeds = {
        row["name"]: row["bytes"] / row["us"]["octile"] for row in sections.get("streaming", [])
    }
    if copy := speeds.pop("copy", None):
        lines += [f"{name:<34}{speed / copy:5.0%} of copy" for name, speed in speeds.items()]
    for name in ("octile", "octile_cached", "deepgemm"):
        if found := [row["us"][name] for row in sections.get("startup", []) if name in row["us"]]:
            lines.append(f"first call, {name}: {fmean(found) / 1e3:.1f} ms on average")
    if failed := len(results["rows"]) - len(rows):
        lines.append(f"{failed} FAILED")
    return "\n".join(lines)


def plot(results, path):
    from matplotlib.figure import Figure

    rows = [row for row in results["rows"] if row["section"] == "shapes" and "error" not in row]
    figure = Figure(figsize=(max(5, 0.19 * len(rows) + 1), 5), layout="constrained")
    axes = figure.subplots()
    styles = {"deepgemm": ("DeepGEMM", "o"), "cublas": ("cuBLAS block scaling", "x")}
    for peer, (label, marker) in styles.items():
        points = [(x, ratio) for x, row in enumerate(rows) for ratio in ratios([row], peer)]
        if points:
            axes.scatter(*zip(*points, strict=True), label=f"over {label}", marker=marker, s=22)
            axes.legend()
    axes.axhline(1, color="black", linewidth=0.8)
    for x, row in enumerate(rows):
        if x == 0 or row["group"] != rows[x - 1]["group"]:
            axes.axvline(x - 0.5, color="lightgrey")
            where = axes.get_xaxis_transform()
            axes.text(x - 0.3, 1.01, row["group"], transform=where, fontsize=8)
    labels = [row["name"].split()[1] for row in rows]
    axes.set_xticks(range(len(rows)), labels, rotation=90, fontsize=7)
    axes.set(xlim=(-1, len(rows)), xlabel="experts * M x N x K", ylabel="Octile's speed-up")
    axes.set_title(results["setup"]["device"], pad=18)
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=130)
