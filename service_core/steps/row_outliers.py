"""The whole-row methods of the outlier step. Each takes z-scored points and returns a mask of outliers."""

import numpy as np

from service_core.table import Array


def _upper_fence(distances: Array, factor: float) -> float:
    low, high = np.quantile(distances, [0.25, 0.75])
    # Where most rows coincide the fence would be 0, and every other row an outlier.
    return float(high + factor * (high - low)) if high - low > 1e-9 else float(distances.max())


def isolated(points: Array, contamination: float | str, seed: int) -> Array:
    from sklearn.ensemble import IsolationForest

    outliers: Array = IsolationForest(contamination=contamination, random_state=seed).fit_predict(points) < 0
    return outliers


def far_from_centres(points: Array, n_clusters: int, factor: float, seed: int) -> Array:
    from sklearn.cluster import KMeans

    clusters = KMeans(n_clusters, random_state=seed).fit(points)
    sizes = np.bincount(clusters.labels_, minlength=n_clusters)
    # A wild point attracts a centre of its own, so only clusters of some size count as centres.
    is_real = sizes >= min(max(3, 0.01 * len(points)), sizes.max())
    distances = clusters.transform(points)[:, is_real].min(axis=1)
    outliers: Array = distances > _upper_fence(distances, factor)
    return outliers


def noise_points(points: Array, eps: float | None, min_samples: int) -> Array:
    """DBSCAN's noise, from nearest neighbours: its own radius queries can take memory in the square of the rows."""
    from sklearn.neighbors import NearestNeighbors

    distances, neighbours = NearestNeighbors(n_neighbors=min_samples).fit(points).kneighbors(points)
    eps = eps or _upper_fence(distances[:, -1], 3)
    is_core = distances[:, -1] <= eps
    # A point that is not core has fewer than min_samples rows within eps, so all of them are listed here.
    outliers: Array = ~is_core & ~(is_core[neighbours] & (distances <= eps)).any(axis=1)
    return outliers


def contradicted(points: Array, target: Array, n_classes: int, threshold: float, seed: int) -> Array:
    """Rows whose target is far from what the trees that never saw them predict."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    settings = {"n_estimators": 100, "min_samples_leaf": 3, "oob_score": True, "random_state": seed}
    if not n_classes:
        errors = target - RandomForestRegressor(**settings).fit(points, target).oob_prediction_
        return np.asarray(abs(errors) > threshold * errors.std())
    forest = RandomForestClassifier(**settings).fit(points, target)
    classes = np.searchsorted(forest.classes_, target)
    belief = forest.oob_decision_function_[np.arange(len(target)), classes]
    # Against its own class's usual support, or a rare class would be contradicted as a whole.
    usual = np.bincount(classes, belief) / np.bincount(classes)
    return np.asarray((belief < usual[classes] / threshold**2) & (usual[classes] > 0.5))
