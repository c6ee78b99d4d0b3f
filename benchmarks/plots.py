"""The two plots of docs/benchmarks.md. Each shows one seed, on which all its methods ran."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.rows import PEERS, ROWS
from benchmarks.tables import peers_of
from benchmarks.targets import over_bound, saving, share_moved

_OURS = {"color": "#0072b2", "label": "kubeplace"}
_STYLES = {
    "node-by-node draining": {"color": "#e69f00", "marker": "s"},
    "one CP-SAT model": {"color": "#009e73", "marker": "^"},
    "Rebalancer": {"color": "#cc79a7", "marker": "D"},
}


def draw(results, folder):
    """Write the plots that there are results for, and return the Markdown for their markers."""
    texts = {}
    for name, plot in (("cost-against-time", _cost), ("saving-against-moves", _saving)):
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        plot(figure, results)
        texts[name] = ""
        if figure.axes:
            for axes in figure.axes:
                axes.grid(alpha=0.3)
                axes.spines[["top", "right"]].set_visible(False)
                axes.set_xlim(left=0)
                axes.legend(fontsize="small")
            figure.savefig(folder / f"{name}.png", dpi=110)
            texts[name] = f"![{name.replace('-', ' ').capitalize()}]({name}.png)"
    return texts


def _fullest_seed(results, name, others):
    return max(results[name], key=lambda seed: sum(seed in results.get(row, ()) for row in others))


def _peer_points(axes, results, name, seed, x, y):
    for runs in peers_of(results, name):
        if run := runs.get(seed):
            label = run["method"] + (" (invalid)" if run["faults"] else "")
            axes.plot(x(run), y(run), linestyle="", label=label, **_STYLES[run["method"]])


def _bound(axes, height):
    axes.axhline(height, color="gray", linestyle="--", linewidth=1, label="linear bound")


def _cost(figure, results):
    names = [name for name in ("basic-200", "basic-1000") if name in results]
    for number, name in enumerate(names, 1):
        axes, seed = (
            figure.add_subplot(1, len(names), number),
            _fullest_seed(results, name, PEERS[name]),
        )
        run = results[name][seed]
        times, costs = zip(
            (0, run["before"]), *run["curve"], (run["seconds"], run["cost"]), strict=True
        )
        axes.step(times, [cost / run["linear_bound"] for cost in costs], where="post", **_OURS)
        _peer_points(axes, results, name, seed, lambda run: run["seconds"], over_bound)
        _bound(axes, 1)
        axes.set(title=f"{ROWS[name].input}, seed {seed}", xlabel="seconds", ylabel="cost / bound")


def _share_saved(run):
    return saving(run) / run["before"]


def _saving(figure, results):
    if "trade-off" not in results:
        return
    shared = ("few-moves", "basic-1000")
    seed = _fullest_seed(results, "trade-off", shared + PEERS["basic-1000"])
    axes, measured = figure.add_subplot(), results["trade-off"][seed]
    ours = measured["runs"] + [results[row][seed] for row in shared if seed in results.get(row, ())]
    draining = _STYLES["node-by-node draining"] | {"label": "draining by price per pod"}
    for runs, style in (
        (measured["draining"], draining | {"fillstyle": "none"}),
        (ours, _OURS | {"marker": "o"}),
    ):
        points = sorted((share_moved(run), _share_saved(run)) for run in runs)
        axes.plot(*zip((0, 0), *points, strict=True), **style)
    _peer_points(axes, results, "basic-1000", seed, share_moved, _share_saved)
    _bound(axes, 1 - ours[0]["linear_bound"] / ours[0]["before"])
    axes.set(title=f"basic 1000, seed {seed}", xlabel="pods moved", ylabel="price saved")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
