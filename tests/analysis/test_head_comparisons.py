"""The verdict of a study with `grid.head`, on synthetic predictions."""

import pytest

from augreg.pipeline.analysis.diagnosis import Cause
from augreg.pipeline.formatting import tables
from augreg.pipeline.statistics.outcomes import Outcome
from tests.fake_results import make_pending_results, make_verdict
from tests.models import tiny_backbones

ACCURACIES = {"linear": 0.6, "mlp": 0.7, "kernel": 0.85}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("heads")
    tiny_backbones.write_dinov2(directory / "weights")
    return make_pending_results(
        directory,
        {"network": "mine", "head": list(ACCURACIES)},
        networks={"mine": {"kind": "pretrained", "source": "weights"}},
    )


@pytest.fixture(scope="module")
def verdict(study):
    def get_accuracy(row):
        return ACCURACIES[row.head] + 0.1 * (row.head == "linear" and row.regularization != "none")

    return make_verdict(study, get_accuracy)


def test_verdict_head_contrasts_use_each_rivals_best_configuration(verdict):
    contrasts = verdict.as_json()["head_contrasts"]
    assert [contrast["treatment"]["head"] for contrast in contrasts] == ["kernel", "kernel"]
    assert [contrast["control"]["head"] for contrast in contrasts] == ["linear", "mlp"]
    assert contrasts[0]["control"]["regularization"] == "dropout"
    for contrast in contrasts:
        assert 0.1 < contrast["low"] < 0.15 < contrast["high"] < 0.2
        assert contrast["word"] == Outcome.SUPERIOR.value


def test_verdict_primary_comparisons_are_those_of_recommended_head(verdict):
    assert verdict.as_json()["recommended"]["head"] == "kernel"
    assert [item.treatment.factors.head for item in verdict.primary] == ["kernel"] * 2
    assert Outcome.SUPERIOR not in {item.outcome for item in verdict.primary}
    assert {item.treatment.factors.head for item in verdict.exploratory} == ACCURACIES.keys()


def test_format_markdown_head_axis_has_rows_for_each_head(verdict):
    table = tables.format_markdown([verdict.analysis.results])
    assert [table.count(head) for head in ACCURACIES] == [4, 4, 4]


@pytest.mark.parametrize("accuracy", [0.1, 0.7])
def test_advice_head_with_low_train_score_proposes_no_epochs(study, accuracy):
    def get_outcome(row):
        loss = 0.02 * (row.regularization != "none")
        return {"accuracy": accuracy - loss, "train_score": accuracy}

    causes = {advice.cause for advice in make_verdict(study, get_outcome).advice}
    assert Cause.TOO_FEW_EPOCHS not in causes
