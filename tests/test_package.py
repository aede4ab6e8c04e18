import ast
import configparser
import re
from pathlib import Path

import pytest

import upr
from upr import config, recipe

ROOT = Path(__file__).parents[1]
# A module imports only from its own line and those below it.
LAYERS = [
    {"main", "commands"},
    {"studies", "review"},
    {"experiment"},
    {"kernel"},
    {"pool"},
    {"audit"},
    {"inference"},
    {"training"},
    {"runs"},
    {"recipe"},
    {"forward"},
    {"data"},
    {"models"},
    {"theory"},
    {
        "cache",
        "pages",
        "outputs",
        "config",
        "console",
        "distributed",
        "files",
        "heap",
        "metrics",
        "migrations",
        "plots",
        "runtime",
        "user_code",
    },
    {"augment", "composer", "errors", "losses", "objectives", "optim", "pixels", "plan", "scores", "trees"},
]


def test_what_trains_or_scores_knows_no_config():
    below = [ROOT / "upr/forward.py"]
    below += [path for name in ("data", "models", "pool", "training") for path in (ROOT / "upr" / name).rglob("*.py")]
    assert [path for path in below if re.search(r"\bConfig\b|(?<!-)\bconfig\.(?!choose)\w", path.read_text())] == []


def test_imports_point_one_way():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in set((ROOT / "upr").rglob("*.py")) - {ROOT / "upr/__init__.py"}:
        own = path.relative_to(ROOT / "upr").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names):
                    assert not name.startswith("upr.") or depth[name.split(".")[1]] >= depth[own], (path, name)
                    assert not name.startswith("orbax") or path.name == "checkpoints.py", path


def test_the_wheel_lists_every_package():
    listed = configparser.ConfigParser()
    listed.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT) for top in ("upr", "configs") for path in (ROOT / top).rglob("*.py")}
    packages = {".".join(folder.parts).replace("configs", "upr.configs") for folder in folders}
    assert set(listed["options"]["packages"].split()) == packages


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs").glob("[!_]*.py")))
def test_shipped_configs_are_valid_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {"data.train": "a", "data.universum": "b"} if name == "photos" else {}
    assert recipe.checked(upr.load_config(f"configs/{name}.py", paths)) == upr.load_config(name, paths)


def test_the_manual_describes_every_field():
    text = (ROOT / "docs/configuration.md").read_text()
    assert [
        name for name in config.flatten(upr.Config()) if not re.search(rf"\| `{name}` \|.*\| \S.* \|\n", text)
    ] == []
