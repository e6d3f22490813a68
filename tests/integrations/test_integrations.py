"""With the real outside tools, which `.ci/integrations` fetches before it runs these."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.cli.project import BUG, CALLER, CLEAN, HELPER, RULE, Project, notebook

CHECKOUT = Path(__file__).parents[2]
ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())
RECIPES = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/ci.md").read_text(), re.DOTALL)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project").write(
        {"my code/a.py": BUG, "n.ipynb": notebook(BUG), "ok.py": CLEAN}
    )
    project.write(
        {f"{name}.py": "raise SystemExit('the checkout ran')\n" for name in ("venv", "pip", "signal")}
    )
    subprocess.run(["git", "init", "--quiet"], cwd=project.root, check=True)
    return project


def recipe(word):
    (found,) = (text for text in RECIPES if word in text)
    return yaml.safe_load(found)


def test_sarif_fits_the_schema(project):
    project.write({"train.py": CALLER, "helper.py": HELPER, "重 #1.py": "(\n", "b.py": b"\0"})
    document = json.loads(project.run("check", "--output-format", "sarif").stdout)
    assert len(document["runs"][0]["results"]) == 5
    jsonschema.validate(document, json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text()))


def test_the_pre_commit_hook_from_a_local_clone(project, tmp_path):
    config = recipe("repos:")
    revision = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, text=True).strip()
    config["repos"][0].update(repo=str(CHECKOUT), rev=revision)
    project.write({".pre-commit-config.yaml": yaml.dump(config)})

    def run_hook():
        subprocess.run(["git", "add", "."], cwd=project.root, check=True)
        return project.run(
            "run", command=(sys.executable, "-Im", "pre_commit"), PRE_COMMIT_HOME=str(tmp_path / "home")
        )

    done = run_hook()
    assert done.returncode == 1 and "Checked 6 files: 2 warnings." in done.stdout, done.stdout
    project.write({"gradsight.toml": 'exclude = ["my code", "*.ipynb"]'})
    assert run_hook().returncode == 0


def test_actionlint_accepts_the_action_and_the_recipes(project):
    # actionlint reads only a local action's metadata, so its steps are linted as a workflow's too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflows = [yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})]
    workflows += [re.sub(r"OWNER/gradsight@\S+", "./action", text) for text in RECIPES if "runs-on" in text]
    assert len(workflows) > 1
    project.write({f".github/workflows/{n}.yml": text for n, text in enumerate(workflows)})
    project.write({"action/action.yml": (CHECKOUT / "action.yml").read_text()})
    done = project.run(command=("actionlint",))
    assert done.returncode == 0, done.stdout


def test_the_steps_of_the_action_install_and_annotate(project, tmp_path):
    values = {"inputs.paths": "my code\nok.py\n", "inputs.args": "--jobs 1\n--no-cache"}
    values |= {"inputs.output-format": ACTION["inputs"]["output-format"]["default"]}
    values |= {"steps.python.outputs.python-path": sys.executable}
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTION_PATH": str(CHECKOUT)}
    install, check = (
        project.run(
            step["run"],
            command=(shutil.which("bash"), "-eo", "pipefail", "-c"),
            **runner,
            **{name: values[value.strip("${} ")] for name, value in step["env"].items()},
        )
        for step in ACTION["runs"]["steps"][1:]
    )
    assert (install.returncode, check.returncode) == (0, 1), install.stderr + check.stderr
    (annotation,) = check.stdout.splitlines()
    assert annotation.startswith(f"::warning title=gradsight ({RULE}),file=my code/a.py,line=5,")


def test_the_gitlab_recipe_writes_the_report_that_it_names(project):
    job = recipe("codequality")["gradsight"]
    assert project.run(*shlex.split(job["script"][-1])[1:]).returncode == 1
    report = json.loads((project.root / job["artifacts"]["reports"]["codequality"]).read_text())
    assert [row["location"]["path"] for row in report] == ["my code/a.py", "n.ipynb"]
