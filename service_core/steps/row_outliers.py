"""The methods of the `outliers` step that judge whole rows: isolation forest, k-means, DBSCAN and random forest.

Each takes `points`, the training rows as z-scores, and returns a mask of the outliers, which `outliers.py` then drops.
"""

import numpy as np

from service_core.table import Array

_FAR_OUT_FACTOR = 3  # Tukey's fence for "far out" values, in interquartile ranges


def _upper_fence(distances: Array, factor: float) -> float:
    """Return Tukey's upper fence: the third quartile plus `factor` interquartile ranges."""
    low, high = np.quantile(distances, [0.25, 0.75])
    # Where most rows coincide the fence would be 0, and every other row an outlier.
    return float(high + factor * (high - low)) if high - low > 1e-9 else float(distances.max())


def by_isolation_forest(points: Array, contamination: float | str, seed: int) -> Array:
    from sklearn.ensemble import IsolationForest

    outliers: Array = IsolationForest(contamination=contamination, random_state=seed).fit_predict(points) < 0
    return outliers


def by_kmeans(points: Array, n_clusters: int, factor: float, seed: int) -> Array:
    """Find the rows whose distance to the nearest k-means centre is above the upper fence of those distances."""
    from sklearn.cluster import KMeans

    clusters = KMeans(n_clusters, random_state=seed).fit(points)
    sizes = np.bincount(clusters.labels_, minlength=n_clusters)
    # An extreme point attracts a centre of its own, so only clusters of some size count as centres.
    is_large_enough = sizes >= min(max(3, 0.01 * len(points)), sizes.max())
    distances = clusters.transform(points)[:, is_large_enough].min(axis=1)
    outliers: Array = distances > _upper_fence(distances, factor)
    return outliers


def by_dbscan(points: Array, eps: float | None, min_samples: int) -> Array:
    """Find DBSCAN's noise points from nearest neighbours, since DBSCAN's radius queries can take quadratic memory."""
    from sklearn.neighbors import NearestNeighbors

    distances, neighbours = NearestNeighbors(n_neighbors=min_samples).fit(points).kneighbors(points)
    # The last column is the radius that each point needs in order to be a core point.
    eps = eps or _upper_fence(distances[:, -1], _FAR_OUT_FACTOR)
    is_core = distances[:, -1] <= eps
    # A point that is not core has fewer than min_samples rows within eps, so all of them are listed here.
    is_near_core = (is_core[neighbours] & (distances <= eps)).any(axis=1)
    outliers: Array = ~is_core & ~is_near_core
    return outliers


def by_random_forest(points: Array, target: Array, n_classes: int, threshold: float, seed: int) -> Array:
    """Find the rows whose target is far from a random forest's out-of-bag prediction.

    In regression (`n_classes` is 0), the error must exceed `threshold` standard deviations. In classification, the
    probability of the row's own class must be below that class's mean divided by `threshold` squared.
    """
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    settings = {"n_estimators": 100, "min_samples_leaf": 3, "oob_score": True, "random_state": seed}
    if not n_classes:
        errors = target - RandomForestRegressor(**settings).fit(points, target).oob_prediction_
        return np.asarray(abs(errors) > threshold * errors.std())
    forest = RandomForestClassifier(**settings).fit(points, target)
    classes = np.searchsorted(forest.classes_, target)
    probability = forest.oob_decision_function_[np.arange(len(target)), classes]
    # Each row is compared with the mean probability of its own class, or every row of a rare class would be an outlier.
    class_means = np.bincount(classes, probability) / np.bincount(classes)
    is_improbable = probability < class_means[classes] / threshold**2
    is_class_predictable = class_means[classes] > 0.5
    return np.asarray(is_improbable & is_class_predictable)
