"""Writes the results as a CSV table, as Markdown and as a plot."""

import csv
import io
from statistics import geometric_mean

import report

NAMES = {"deepgemm": "DeepGEMM", "cublas": "cuBLAS"}
FIELDS = ("predicted", "us", "least_us", "most_us", "relative_error", "wrong", "error", "warning")


def write(path, render, results):
    """A run that is cut short leaves a whole file."""
    if path:
        draft = path.with_name(path.name + ".draft")
        draft.write_text(render(results))
        draft.replace(path)


def table(results):
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["section", "name", "contender", "hints", "schedule", *FIELDS])
    for row in results["rows"]:
        for name, trial in row.get("trials", {}).items():
            hints = " ".join(f"{key}={value}" for key, value in trial.get("hints", {}).items())
            values = [trial.get(field, "") for field in FIELDS]
            cells = [f"{x:.5g}" if isinstance(x, float) else x.partition("\n")[0] for x in values]
            writer.writerow(
                [row["section"], row["name"], name, hints, trial.get("schedule"), *cells]
            )
    return text.getvalue()


def _grid(title, header, rows):
    """Leaves out the columns that are empty throughout."""
    if not rows:
        return ""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---", *["---:"] * len(header)], *rows]
    body = "".join("| " + " | ".join(line[i] for i in kept) + " |\n" for line in lines)
    return f"### {title}\n\n{body}\n"


def _number(values, combine=geometric_mean, digits=2):
    return f"{combine(values):.{digits}f}" if values else ""


def _timings(title, rows):
    header = ["Shape", "Octile, µs"]
    for name in NAMES.values():
        header += [f"{name}, µs", f"Speed over {name}"]
    lines = []
    for row in rows:
        found = {name: f"{time:.1f}" for name, time in report.times(row).items()}
        lines.append([row["name"].replace("*", " x "), found.get("octile", "failed")])
        for peer in NAMES:
            lines[-1] += [found.get(peer, ""), _number(report.ratios([row], peer))]
        lines[-1].append(_number(report.tuning_gains([row])))
    return _grid(title, [*header, "Tuned over default"], lines)


def _expert_layers(results):
    means = []
    for name, rows in report.expert_groups(results).items():
        found = list(report.over_best_peer(rows).values())
        means.append([name, f"{len(found)} of {len(rows)}", _number(found), _number(found, min)])
    lines = []
    for row in report.in_section(results, "experts"):
        found = {name: f"{time:.1f}" for name, time in report.times(row).items()}
        peer = report.best_peer(row)
        lines.append([row["name"], found.get("octile", "failed")])
        lines[-1] += [found.get(name, "") for name in ("vllm_triton", "vllm_deepgemm")]
        lines[-1] += [f"{peer[1]:.1f}, {peer[0]}" if peer else ""]
        lines[-1] += [_number(list(report.over_best_peer([row]).values()))]
    speed = "Speed over the best peer"
    header = ["Layer", "Octile, µs", "vLLM's Triton, µs", "vLLM's DeepGEMM, µs", "Best peer, µs"]
    text = _grid("Expert layers by tokens", ["Tokens", "Cases", speed, "Least"], means)
    return text + _grid("Expert layers", [*header, speed], lines)


def markdown(results):
    header = ["Family", "Shapes"]
    for name in NAMES.values():
        header += [f"Speed over {name}", "Least"]
    families = []
    for name, rows in report.groups_of(results).items():
        families.append([name, str(len(rows))])
        for peer in NAMES:
            found = report.ratios(rows, peer)
            families[-1] += [_number(found), _number(found, min)]
        families[-1].append(_number(report.tuning_gains(rows)))
        families[-1].append(_number(report.ratios(rows, "invariant")))
        families[-1].append(report.worst_shape(rows).replace("*", " x "))
    header += ["Tuned over default", "Batch-invariant time over default", "Worst shape"]

    text = ", ".join(f"{key}: {value}" for key, value in results["setup"].items()) + "\n\n"
    text += _grid("Geometric means", header, families) + _expert_layers(results)
    titles = {
        "shapes": "DeepSeek-V3's shapes",
        "others": "Other models' shapes",
        "drawn": "Drawn shapes",
        "linear": "A serving Linear",
        "swiglu": "Fused SwiGLU",
        "per_tensor": "Per-tensor scales",
    }
    for section, title in titles.items():
        text += _timings(title, report.in_section(results, section))
    for row in report.in_section(results, "steps"):
        header = ["Training step", *report.STEP_COLUMNS]
        text += _grid(row["name"], header, [*report.step_figures(row)])
    shares = [[name, f"{share:.0%}"] for name, share in report.shares_of_copy(results).items()]
    text += _grid("Kernels with no matmul", ["Kernel", "Share of a copy's bandwidth"], shares)
    host = report.host_times(results).items()
    calls = [[name, f"{time:.1f}", f"{share:.0%}"] for name, (time, share) in host]
    text += _grid("Host time", ["Call", "µs", "Share of torch.mm's"], calls)
    firsts = [[name, f"{mean:.1f}"] for name, mean in report.first_call_means(results).items()]
    return text + _grid("First call", ["Library", "Mean, ms"], firsts)


def plot(results, path):
    from matplotlib.figure import Figure

    rows = report.groups_of(results).get("all", [])
    figure = Figure(figsize=(max(5, 0.19 * len(rows) + 1), 5), layout="constrained")
    axes = figure.subplots()
    styles = {"deepgemm": ("DeepGEMM", "o"), "cublas": ("cuBLAS block scaling", "x")}
    for peer, (label, marker) in styles.items():
        points = [(x, ratio) for x, row in enumerate(rows) for ratio in report.ratios([row], peer)]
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
