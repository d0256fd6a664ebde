import dataclasses
import inspect
import json
import re
import runpy
import subprocess
import sys
import types

import jsonschema
import pytest
from ruamel.yaml import YAML

import funcnet
from funcnet.layers.base import KINDS
from funcnet.run.reading import read_config
from funcnet.tasks.core.task import TASKS
from tests.support import ROOT, TEXT, flax_nnx

RELEASE = "25eb3f1"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def run_examples(book, monkeypatch, registries):
    def run(text):
        monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
        for language, code in re.findall(r"```(python|yaml)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                if "import linen, nnx" in code:
                    flax_nnx()
                exec(code, vars(module))
            else:
                book.write_text(code)
                read_config(book)

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_runs_configs_load_and_links_lead_somewhere(page, run_examples):
    run_examples(text := page.read_text())
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = (page.parent / path if path else page).read_text(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target, re.M)
        ]
        assert not anchor or anchor in headings


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / path for path in re.findall(r"\]\(([\w/-]+\.md)", index.read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md", index}


def test_the_reference_is_current():
    generator = runpy.run_path(ROOT / "docs/make_reference.py")
    assert generator["render"]() == generator["PAGE"].read_text(), "run: python docs/make_reference.py"


def test_the_config_reference_and_the_schema_are_current(registries):
    for kind in [kind for kind, cls in KINDS.items() if not cls.__module__.startswith("funcnet.")]:
        del KINDS[kind]  # such as the benchmark's own cell
    for path, text in runpy.run_path(ROOT / "docs/make_config_reference.py")["render"]().items():
        assert text == path.read_text(), "run: python docs/make_config_reference.py"


def test_the_schema_takes_every_shipped_and_saved_config_and_no_misspelt_one():
    validator = jsonschema.Draft7Validator(json.loads((ROOT / "configs/schema.json").read_text()))
    validator.check_schema(validator.schema)
    for path in (*ROOT.glob("configs/*.yaml"), *ROOT.glob("tests/saved_runs/*/*/config.yaml")):
        validator.validate(YAML(typ="safe").load(path))
    wrong = [
        {"sed": 1},
        {"data": {"target": "y"}},
        {"model": [{"gru": {"size": "big"}}]},
        {"optimizer": {"b1": 0, "name": "sgd"}},
    ]
    assert not any(map(validator.is_valid, wrong))


def test_every_name_in_the_manual_exists():
    modules = "|".join(name for name in funcnet.__all__ if inspect.ismodule(getattr(funcnet, name)))
    names = {
        match
        for page in PAGES
        for match in re.findall(rf"`({modules})\.(?!py`)([A-Za-z]\w*)[`(]", page.read_text())
    }
    sections = [(name, getattr(task, name)) for task in TASKS.values() for name in ("training", "decoding")]
    config_keys = {(name, field.name) for name, cls in sections if cls for field in dataclasses.fields(cls)}
    assert len(names) > 50
    assert not [name for name in names - config_keys if name[1] not in getattr(funcnet, name[0]).__all__]


def test_only_what_the_manual_shows_is_promised():
    shown = set(re.findall(r"[\w-]+", "\n".join(page.read_text() for page in PAGES))) | {"takes", "at"}
    promises = (ROOT / "tests/public_surface.txt").read_text().splitlines()
    assert not [line for line in promises if not shown.issuperset(re.findall(r"[\w-]+", line))]


@pytest.mark.slow
def test_the_programs_in_the_released_manual_still_run(run_examples, tmp_path, monkeypatch):
    def git(*arguments):
        return subprocess.run(
            ["git", "-C", ROOT, *arguments], capture_output=True, text=True, check=True
        ).stdout

    try:
        pages = [
            name for name in git("ls-tree", "-r", "--name-only", RELEASE).split() if name.endswith(".md")
        ]
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the repository's history")
    assert len(pages) > 20
    for number, name in enumerate(pages):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "book.txt").write_text(TEXT)
        monkeypatch.chdir(folder)
        run_examples(git("show", f"{RELEASE}:{name}"))
