"""scikit-learn's OpenMP runtime, together with BLAS."""

from __future__ import annotations

PACKAGES = ("sklearn",)


def kmeans() -> tuple[object, object]:
    from sklearn.cluster import KMeans

    points = [[0.0], [2.0], [100.0], [102.0]] * 150
    model = KMeans(n_clusters=2, n_init=1, random_state=0).fit(points)
    centres = [round(float(centre[0]), 6) for centre in model.cluster_centers_]
    return sorted(centres), [1.0, 101.0]


CALL_PROBES = {"sklearn.kmeans": kmeans}
