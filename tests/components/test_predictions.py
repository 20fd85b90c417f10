"""Predictions of an exported model in each evaluation mode."""

import numpy as np
import pytest
import tensorflow as tf

from augreg.components.evaluation.inference import predict_views
from augreg.models import inference
from augreg.models.progress import progress_scope
from augreg.schemas.records.cell import EvaluationConfig
from tests.models import model_fixtures


@pytest.mark.slow
def test_predict_views_small_batches_give_same_predictions_and_report_progress(
    tmp_path, monkeypatch
):
    learner, images = model_fixtures.make_learner(), model_fixtures.make_image_set(12)
    model_fixtures.export_model(learner.network, learner.training, tmp_path)
    config = EvaluationConfig(tta_views=2, extra_views={"fgsm": 0.1})
    unbatched = predict_views(tmp_path, images, config)
    expected = tf.nn.softmax(learner.network(images.take(np.arange(12)).numpy() / 255))
    np.testing.assert_allclose(unbatched["plain"], expected, atol=1e-6)

    monkeypatch.setattr(inference, "_CPU_PIXELS_PER_BATCH", 5 * 6 * 6)
    reports = []
    with progress_scope(reports.append):
        batched = predict_views(tmp_path, images, config)
    for eval_mode in ("plain", "tta", "fgsm"):
        np.testing.assert_allclose(batched[eval_mode], unbatched[eval_mode], atol=1e-6)
    states = [report.state for report in reports]
    assert states == ["test image 5/12", "test image 10/12", "test image 12/12"]
