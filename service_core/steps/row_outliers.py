"""The multivariate outlier methods. Each takes standardised rows and returns a mask of the outliers."""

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
    """Find the rows that are far from every k-means centre."""
    from sklearn.cluster import KMeans

    clusters = KMeans(n_clusters, random_state=seed).fit(points)
    sizes = np.bincount(clusters.labels_, minlength=n_clusters)
    # An extreme point attracts a centre of its own, so only clusters of some size count as centres.
    is_real = sizes >= min(max(3, 0.01 * len(points)), sizes.max())
    distances = clusters.transform(points)[:, is_real].min(axis=1)
    outliers: Array = distances > _upper_fence(distances, factor)
    return outliers


def noise_points(points: Array, eps: float | None, min_samples: int) -> Array:
    """Find DBSCAN's noise points from nearest neighbours, since DBSCAN's radius queries can take quadratic memory."""
    from sklearn.neighbors import NearestNeighbors

    distances, neighbours = NearestNeighbors(n_neighbors=min_samples).fit(points).kneighbors(points)
    eps = eps or _upper_fence(distances[:, -1], 3)
    is_core = distances[:, -1] <= eps
    # A point that is not core has fewer than min_samples rows within eps, so all of them are listed here.
    outliers: Array = ~is_core & ~(is_core[neighbours] & (distances <= eps)).any(axis=1)
    return outliers


def contradicted(points: Array, target: Array, n_classes: int, threshold: float, seed: int) -> Array:
    """Find the rows whose target is far from a random forest's out-of-bag prediction."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    settings = {"n_estimators": 100, "min_samples_leaf": 3, "oob_score": True, "random_state": seed}
    if not n_classes:
        errors = target - RandomForestRegressor(**settings).fit(points, target).oob_prediction_
        return np.asarray(abs(errors) > threshold * errors.std())
    forest = RandomForestClassifier(**settings).fit(points, target)
    classes = np.searchsorted(forest.classes_, target)
    probability = forest.oob_decision_function_[np.arange(len(target)), classes]
    # Each row is compared with the mean probability of its own class, or every row of a rare class would be an outlier.
    usual = np.bincount(classes, probability) / np.bincount(classes)
    return np.asarray((probability < usual[classes] / threshold**2) & (usual[classes] > 0.5))
