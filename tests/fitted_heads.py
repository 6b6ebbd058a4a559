"""Heads with known numbers, made without fitting."""

import numpy as np

from checkpoints import random_features
from tribe.core.heads import FittedHead


def planted_head(model, seed=0, **changes):
    features, random = random_features(), np.random.default_rng(seed)
    prediction, embedding = model.predict(features), model.embed(features)
    shape = embedding.shape[1], prediction.data.shape[1]
    facts = {
        "name": "sub-01",
        "score": 0.3,
        "average_score": 0.2,
        "gain": 0.5,
        "change": random.standard_normal(shape, np.float32) / 10,
        "centre": embedding.mean(axis=0),
        "weights": prediction.provenance.weights,
        "weights_sha256": prediction.provenance.weights_sha256,
        "recordings": ("a" * 64, "b" * 64),
        "fingerprint": "c" * 64,
        "held_out_seconds": 60.0,
    }
    return FittedHead(**facts | changes)


def response_of(head, model, features):
    """Return what a head should predict, from the average subject's prediction and the embedding."""
    return head.gain * model.predict(features).data + (model.embed(features) - head.centre) @ head.change
