import ast
import configparser
from pathlib import Path

import pytest

import upr
from upr import config
from upr.training import setup

ROOT = Path(__file__).parents[1]
# A module imports only from its own line and those below it.
LAYERS = [
    {"main", "commands"},
    {"studies"},
    {"experiment"},
    {"audit"},
    {"inference"},
    {"training"},
    {"data"},
    {"models"},
    {"theory"},
    {"config", "console", "errors", "figures", "files", "heap", "losses", "mesh", "metrics", "runtime"},
]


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
    assert setup.checked(upr.load_config(f"configs/{name}.py", paths)) == upr.load_config(name, paths)


def test_the_manual_describes_every_field():
    text = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in config.flatten(upr.Config()) if f"`{name}`" not in text] == []
