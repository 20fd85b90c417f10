"""Short trainings with fixed results, which show that an edit changed no number.

If a change alters them on purpose, raise the revision of the step or plugin, then update `GOLDEN`.
"""

import numpy as np
import pytest

from augreg.models.training.loop import train
from tests.models import model_fixtures

OTHER_REGULARIZERS = (
    "l1+max-norm+weight-noise+input-noise+hidden-noise+sparse-activations+label-smoothing+"
    "multitask+adversarial+virtual-adversarial+double-backprop+tangent-prop+manifold-tangent"
)
# The grid, the training settings, and the last epoch's loss and the weight norm.
GOLDEN = [
    (
        {
            "network": "allcnn-shallower",
            "augmentation": "heavier",
            "regularization": "decay+dropout",
        },
        {},
        (1.0409, 7.4561),
    ),
    (
        {"network": "wrn", "augmentation": "light", "regularization": "stochastic-depth+decay"},
        {"optimizer": "adamw", "schedule": "cosine", "learning_rate": 1e-3},
        (1.0778, 1.5689),
    ),
    ({"network": "quick", "augmentation": "cutout+mixup+cutmix"}, {}, (1.0832, 10.054)),
    ({"regularization": OTHER_REGULARIZERS}, {}, (0.57198, 2.8269)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("grid", "settings", "expected"), GOLDEN)
def test_train_short_run_matches_the_golden_loss_and_weight_norm(
    grid, settings, expected, tmp_path
):
    settings = {"epochs": 2, "width": 0.1, "learning_rate": 0.02} | settings
    plugins = {
        "networks": model_fixtures.NETWORKS | {"wrn": {"depth": 10}},
        "regularizers": {"l1": {"strength": 1e-5}},
    }
    learner = model_fixtures.make_learner(grid, training=settings, **plugins)
    history = train(learner, tmp_path / "state.npz")
    np.testing.assert_allclose(
        (history.epochs[-1].loss, learner.compute_weight_norm()), expected, rtol=5e-4
    )
