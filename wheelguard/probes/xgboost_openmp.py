"""XGBoost's training, on two OpenMP threads."""

from __future__ import annotations

PACKAGES = ("xgboost",)


def train() -> tuple[object, object]:
    import numpy
    import xgboost

    points = numpy.array([[0.0], [1.0]] * 50)
    data = xgboost.DMatrix(points, label=[0, 10] * 50)
    model = xgboost.train({"nthread": 2, "eta": 1}, data, num_boost_round=3)
    predictions = model.predict(data)[:2]
    return [round(float(value)) for value in predictions], [0, 10]


CALL_PROBES = {"xgboost.train": train}
