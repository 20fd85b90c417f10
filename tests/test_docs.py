"""The manual's links, options and settings exist, and its quickstart runs."""

import json
import re
import shlex

import numpy as np
import pytest
import typer
from PIL import Image

from augreg.pipeline import cli
from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import PUBLISHED_WEIGHTS
from augreg.schemas.parts.weights import fetch_weights, is_downloaded
from augreg.schemas.study_file import parse_yaml, validate_study
from docs import generate_reference
from tests.helpers import ROOT, Project, save_image

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
COMMANDS = dict(generate_reference.iter_commands(typer.main.get_command(cli.app)))
OTHER_PROGRAMS_OPTIONS = {
    "--cifar",
    "--from-file",
    "--max_num_load_retries",
    "--model_base_path",
    "--runner",
    "--same-numbers",
}
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_options(command):
    return {option for item in command.params for option in (*item.opts, *item.secondary_opts)}


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", remove_code_blocks(page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_reference_pages_match_the_code():
    for path, expected in generate_reference.build_pages().items():
        assert path.read_text() == expected, "run `python -m docs.generate_reference`"


@parametrize_pages
def test_page_links_lead_to_existing_files_and_headings(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", remove_code_blocks(page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    paths = [page.relative_to(ROOT) for page in PAGES if page.name != "README.md"]
    assert [path for path in paths if f"({path})" not in readme] == []


@parametrize_pages
def test_page_commands_use_only_their_own_options(page):
    pattern = r"(?m)(?:^ *(?:\$ )?|`)(augreg (?:kubeflow )?[a-z]+)\b((?:(?! #)[^`\n])*)"
    code = re.findall(r"```(?:sh|console)\n.*?```|(?<!`)`[^`\n]+`", page.read_text(), re.DOTALL)
    for name, arguments in re.findall(pattern, "\n".join(code)):
        assert set(re.findall(r"--[a-z-]+", arguments)) <= list_options(COMMANDS[name]), name


@parametrize_pages
def test_page_options_belong_to_some_command(page):
    known_options = OTHER_PROGRAMS_OPTIONS.union(*map(list_options, COMMANDS.values()))
    assert set(re.findall(r"`(--[a-z][\w-]*)", page.read_text())) <= known_options


@parametrize_pages
def test_page_settings_are_keys_of_the_study_file(page):
    sections = generate_reference.STUDY_SECTIONS
    pattern = rf"(?:`|--set '?)({'|'.join(sections)})\.([a-z_]+)"
    for section, key in re.findall(pattern, page.read_text()):
        assert key in sections[section].model_fields, f"{section}.{key}"


def test_yaml_examples_are_valid_studies():
    texts = [page.read_text() for page in PAGES]
    examples = re.findall(r"```yaml\n(.*?)```", "".join(texts), re.DOTALL)
    assert examples
    for example in examples:
        validate_study({"name": "example"} | parse_yaml(example), ROOT)


def write_textured_photos(directory, image_count, seed):
    """Write two classes of 96x128 JPEG files, which differ in their color."""
    rng = np.random.default_rng(seed)
    for index in range(image_count):
        label = ("glass", "paper")[index % 2]
        blocks = rng.normal(90 + 80 * np.eye(3)[index % 2], 40, (6, 8, 3)).clip(0, 255)
        image = Image.fromarray(blocks.astype(np.uint8)).resize((128, 96))
        save_image(image, directory / label / f"{label}{index // 2 + 1}.jpg")


@pytest.mark.network
def test_quickstart_commands_lead_from_photos_to_an_exported_model(tmp_path):
    weights = PUBLISHED_WEIGHTS["dinov2-small"]
    if not is_downloaded(weights):
        try:
            fetch_weights(weights)
        except InputError as error:
            pytest.skip(f"needs the network: {error}")
    write_textured_photos(tmp_path / "photos", 40, seed=0)
    write_textured_photos(tmp_path / "new-photos", 20, seed=1)
    project, stdout_by_command = Project(tmp_path), {}
    for line in re.findall(r"(?m)^\$ augreg (.*)", (ROOT / "docs/quickstart.md").read_text()):
        arguments = shlex.split(line, comments=True)
        stdout_by_command[arguments[0]] = project.run_command(*arguments).stdout

    assert {"init", "run", "push", "predict", "evaluate", "export"} <= stdout_by_command.keys()
    assert json.loads(project.run_command("verdict", "--json").stdout)["recommended"]["score"] > 0.8
    evaluation = project.run_command("evaluate", "serving", "new-photos", "--json")
    assert json.loads(evaluation.stdout)["accuracy"] > 0.8
    assert json.loads((tmp_path / "model.onnx.json").read_text())["classes"] == ["glass", "paper"]
