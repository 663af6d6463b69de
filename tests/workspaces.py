"""Driving a workspace through the real Snakemake and DVC."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

CHECKOUT = Path(__file__).parents[1]
TOOLS = {"snakemake": ("snakemake", "--cores", "4", "reports/"), "dvc": ("dvc", "repro")}


@dataclass
class Workspace:
    root: Path

    def __truediv__(self, name):
        return self.root / name

    def start(self, *command, **variables):
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DVC_SITE_CACHE_DIR": str(self.root.parent / "dvc-site-cache"),
            "COLUMNS": "200",
            **variables,
        }
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, fails=False, **variables):
        process = self.start(*command, **variables)
        output = process.communicate(timeout=600)[0]
        assert bool(process.returncode) == fails, output
        return output

    def build(self, tool, **variables):
        """Run the whole graph, and return the stages that did their work."""
        return built(self.run(*TOOLS[tool], **variables))

    def assert_nothing_to_do(self, **variables):
        assert "Nothing to be done" in self.run(*TOOLS["snakemake"], **variables)
        ran = re.findall(
            r"(?:Running stage|Stage) '(.+)'(?::| is cached)", self.run(*TOOLS["dvc"], **variables)
        )
        assert ran == ["probe", "verify"]

    def set(self, key, value):
        yaml, (*sections, name) = YAML(), key.split(".")
        params = section = yaml.load(self / "params.yaml")
        for part in sections:
            section = section[part]
        section[name] = value
        yaml.dump(params, self / "params.yaml")

    def append(self, name, text):
        with (self / name).open("a") as file:
            file.write(text)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Test")

    def json(self, name):
        return json.loads((self / name).read_text())

    def rows(self):
        with (self / "reports/results.csv").open() as file:
            return {(row["variant"], row["runtime"]): row for row in csv.DictReader(file)}


def readme_commands(block_with, replacements):
    """The words of each command in one of the README's blocks, less `source`."""
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if block_with in block)
    for old, new in replacements.items():
        assert old in block
        block = block.replace(old, new)
    commands = [shlex.split(line, comments=True) for line in block.splitlines()]
    return [words for words in commands if words[0] != "source"]


def planned(dry_run):
    return set(re.findall(r"^Job \d+: (.+?): ", dry_run, re.MULTILINE))


def built(output):
    return set(re.findall(r"^(.+): built .* s$", output, re.MULTILINE))
