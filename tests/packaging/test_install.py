import ast
import json
import re
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def wheel(repository, run_command, tmp_path_factory):
    output = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", output, cwd=repository)
    return next(output.glob("*.whl"))


@pytest.fixture
def install_package(run_command, site_packages, tmp_path):
    """Installs into a new environment outside the checkout, and gives its `auditor` command."""

    def install_into_new_environment(*requirements):
        environment_directory = tmp_path / "env"
        venv.create(environment_directory)
        [site] = environment_directory.glob("**/site-packages")
        (site / "borrowed.pth").write_text(site_packages)
        scripts = environment_directory / ("Scripts" if sys.platform == "win32" else "bin")
        run_command(scripts / "python", "-m", "pip", "install", "--no-compile", *requirements, cwd=tmp_path)
        assert (
            str(site)
            in run_command(
                scripts / "python", "-c", "import auditor; print(auditor.__file__)", cwd=environment_directory
            ).stdout
        )
        return lambda *arguments: run_command(scripts / "auditor", *arguments, cwd=tmp_path, check=False)

    return install_into_new_environment


def get_finding_codes(result):
    return [finding["code"] for finding in json.loads(result.stdout)["findings"]]


def test_wheel_contains_both_packages_and_all_their_files(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"auditor", "auditor_rules"}
    for base, package in ((repository, "auditor"), (repository / "rules", "auditor_rules")):
        assert {path.relative_to(base).as_posix() for path in (base / package).rglob("*.*")} <= names


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_finds_the_fault_in_its_own_example(
    source, wheel, repository, install_package, tmp_path
):
    auditor = install_package(wheel if source == "wheel" else f"git+{repository.as_uri()}")
    (tmp_path / "example.py").write_text(auditor("rule", "MH001", "--example", "faulty").stdout, "utf-8")
    result = auditor("check", "example.py", "--format", "json")
    assert (result.returncode, get_finding_codes(result)) == (1, ["MH001"])


def test_documented_third_party_rule_works(wheel, repository, install_package, tmp_path):
    page = (repository / "docs/writing-rules.md").read_text("utf-8")
    plugin = tmp_path / "plugin"
    plugin.mkdir()
    for name, content in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (plugin / name).write_text(content, "utf-8")
    auditor = install_package(wheel, plugin)
    assert get_finding_codes(auditor("check", "plugin/example.py", "--format", "json")) == ["LAB001"]
    assert (
        get_finding_codes(auditor("check", repository / "fixtures/MH001/right.py", "--format", "json")) == []
    )
    assert "Why it is bad:" in auditor("rule", "LAB001").stdout


def test_every_library_that_the_source_imports_is_declared(repository):
    project = tomllib.loads((repository / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    for extra in ("diagnose", "validate"):
        requirements += project["optional-dependencies"][extra]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name for directory in ("auditor", "rules") for name in find_imports(repository / directory)}
    providers = packages_distributions()
    undeclared = {
        name
        for name in imported - sys.stdlib_module_names - {"auditor", "auditor_rules"}
        if declared.isdisjoint(provider.lower().replace("_", "-") for provider in providers.get(name, ()))
    }
    assert not undeclared


def find_imports(directory: Path):
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]
