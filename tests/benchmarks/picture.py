"""Speed against correct digits, one panel for each problem."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

OURS = "linreg_fn.normal_equation"
MARKERS = "osD^vP"


def draw(panels, path):
    """`panels` maps each problem's title to its contenders' results."""
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    grid = figure.subplots(2, 3, sharey=True)
    for ax, (title, results) in zip(grid.flat, panels.items(), strict=False):
        for place, (name, (seconds, digits)) in enumerate(results.items()):
            style = (
                {"marker": "*", "s": 260, "color": "crimson", "zorder": 3}
                if name == OURS
                else {
                    "marker": MARKERS[place - 1],
                    "s": 50,
                    "color": f"C{(0, 1, 2, 4, 5, 7)[place - 1]}",
                }
            )
            ax.scatter(1000 * seconds, digits, label=name, **style)
        ax.set(title=title, xscale="log", ylim=(-0.8, 17.2), yticks=range(0, 17, 4))
        ax.margins(x=0.12)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.grid(alpha=0.3, which="both")
    for ax in grid[:, 0]:
        ax.set_ylabel("correct digits, worst coefficient")
    for ax in grid[-1]:
        ax.set_xlabel("time in ms (left is faster)")
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=110)
