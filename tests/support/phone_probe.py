"""Runs what a phone runs, for comparing one Python with another. It imports nothing that a phone lacks."""

import numpy as np

from hushfit.device.encoding import Records, mask_text
from hushfit.device.prediction import Predictor
from hushfit.local import RandomisedResponse
from hushfit.privacy.clipping import clipped
from hushfit.privacy.gdp import epsilon_for, mu_for
from hushfit.privacy.hardened import hardened_noise
from hushfit.table_model.encoding import level_weights, places_from
from hushfit.table_model.losses import derivatives
from hushfit.table_model.outcomes import outcomes_from
from hushfit.table_model.plain import model_from_bytes


def encode_records(records, schema):
    return places_from(Records(records, schema), schema)


def outcomes_of_records(records, schema):
    return outcomes_from(Records(records, schema), schema)


def probe(content, records):
    model = model_from_bytes(content.encode())
    schema = model.schema
    places = encode_records(records, schema)
    residuals, _ = derivatives(model.task.kind, model.scores(places), outcomes_of_records(records, schema))
    predictions = Predictor(model).predict_many(records)
    noise = hardened_noise(np.zeros(200_000), 3.0)
    RandomisedResponse(["a", "b"], 1).report("a")
    return {
        "masked": [mask_text(record["note"] or "", "note", schema).text for record in records],
        "places": places.tolist(),
        "reasons": [[reason["text"] for reason in each["reasons"]] for each in predictions],
        "numbers": [
            *(each["score"] for each in predictions),
            *clipped(residuals, 0.5).ravel().tolist(),
            *level_weights(places[:, 0], schema.features[0].levels).tolist(),
            mu_for(1, 1e-6),
            epsilon_for(0.3, 1e-6),
        ],
        "noise": [float(noise.mean()), float(noise.std()), float(np.mean(np.abs(noise) > 6))],
    }
