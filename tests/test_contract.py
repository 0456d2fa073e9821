"""A program that was written against a release keeps working. The fixtures never change."""

from pathlib import Path

import contract
import pytest

from rankle.cli.commands import app

RELEASES = sorted((Path(__file__).parent / "fixtures" / "contracts").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_commands_codes_fields_and_exports_of_a_release_are_all_still_there(release):
    promised = set(release.read_text().splitlines())
    assert len(promised) > 300
    assert promised - set(contract.facts(app)) == set()
