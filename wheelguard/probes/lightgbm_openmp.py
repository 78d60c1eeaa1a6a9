"""LightGBM's training, on two OpenMP threads."""

from __future__ import annotations

PACKAGES = ("lightgbm",)


def train() -> tuple[object, object]:
    import lightgbm
    import numpy

    points = numpy.array([[0.0], [1.0]] * 50)
    data = lightgbm.Dataset(points, numpy.array([0.0, 10.0] * 50))
    parameters = {"num_threads": 2, "learning_rate": 1, "verbose": -1}
    model = lightgbm.train(parameters, data, num_boost_round=1)
    predictions = model.predict(points[:2])
    return [round(float(value)) for value in predictions], [0, 10]


CALL_PROBES = {"lightgbm.train": train}
