"""Every case gets the answer that its file states, and every plan passes `verify`."""

import os
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from tests.cli.running import kubeplace
from tests.conftest import ROOT
from tests.tools import run_cases

CASES = sorted(ROOT.glob("tests/cases/*/*.yaml"))


def in_this_process(arguments, files, policy):
    """What run_cases.kubeplace does, without a second's start for each command."""
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, KUBEPLACE_POLICY=policy),
    ):
        for name, text in files.items():
            Path(name).write_text(text)
        return kubeplace(*arguments)


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(run_cases, "kubeplace", in_this_process)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_case(case):
    assert run_cases.run(case) == []


def test_a_wrong_answer_is_noticed(tmp_path):
    text = (ROOT / "tests/cases/core/plan-empties-the-dearer-node.yaml").read_text()
    case = tmp_path / "case.yaml"
    case.write_text(text.replace("victims: 0", "victims: 9"))
    assert run_cases.run(case) == ["victims is 0, not 9"]
