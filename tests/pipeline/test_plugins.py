"""The plug-in examples of docs/extending.md, in a study."""

import pytest

from tests.helpers import find_code_block


@pytest.mark.slow
def test_run_documented_plugins_add_optimizer_and_use_unlabelled_images(project_copy):
    for module, containing in (("entropy", "class EntropyMinimization"), ("rms", "def rmsprop")):
        source = find_code_block("docs/extending.md", containing)
        assert len(source.splitlines()) < 30
        (project_copy.directory / f"{module}.py").write_text(source)
    study = find_code_block("docs/extending.md", "rms:rmsprop")
    study += "data: {source: photos}\ntraining: {epochs: 8, width: 0.1, batch_size: 16}\n"
    (project_copy.directory / "study.yaml").write_text(study)
    project_copy.run_command(
        "run", "study.yaml", "--jobs", "1", "--set", "grid.network=allcnn-shallower"
    )
    baseline, regularized = project_copy.read_results()
    assert (baseline["optimizer"], baseline["learning_rate"]) == ("rmsprop", 0.003)
    assert (baseline["semi_supervised"], regularized["semi_supervised"]) == (False, True)
    assert min(baseline["accuracy"], regularized["accuracy"]) > 0.4
    assert regularized["weight_norm"] != baseline["weight_norm"]

    path = project_copy.directory / "entropy.py"
    path.write_text(path.read_text().replace("self.strength", "2 * self.strength"))
    cells = project_copy.plan_cells("--set", "grid.network=allcnn-shallower")
    assert [cell["reason"] for cell in cells] == [None, "code changed: entropy"]
