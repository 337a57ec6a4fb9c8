"""How many I/O nodes to recommend: the fewest that are statistically as good as the best."""

import statistics
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from bbforward import agent

ALPHA = 0.05


def missing_modules() -> list[str]:
    sys.path.append(str(agent.program().parents[1] / "lib/bbkit"))
    needed = ("scipy", "pandas", "statsmodels", "seaborn", "scikit_posthocs")
    return [name for name in needed if find_spec(name) is None]


def choose(rates: Mapping[int, Sequence[float]]) -> dict[str, Any]:
    """`rates` has the samples of each number of I/O nodes."""
    # Only now, since they take seconds to load.
    from scikit_posthocs import posthoc_dunn
    from scipy.stats import kruskal

    counts = sorted(rates)
    groups = [list(rates[count]) for count in counts]
    medians = [statistics.median(group) for group in groups]
    best = medians.index(max(medians))
    varied = len(groups) > 1 and len({rate for group in groups for rate in group}) > 1
    overall = float(kruskal(*groups).pvalue) if varied else 1.0
    # Dunn's p-values are two-sided here, so ALPHA is the paper's one-sided half of it.
    against_best = posthoc_dunn(groups).iloc[best].tolist() if overall <= ALPHA else [None] * len(counts)
    as_good = [count for count, p in zip(counts, against_best, strict=True) if p is None or p > ALPHA]
    return {
        "io_nodes": counts,
        "median_bytes_per_sec": medians,
        "kruskal_wallis_p": overall,
        "dunn_p_against_best": against_best,
        "best": counts[best],
        "as_good": as_good,
        "recommended": as_good[0],
    }
