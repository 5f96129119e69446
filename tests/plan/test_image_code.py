"""Which files a pod compares with those in its image."""

import re

from tests.projects import make_project
from tests.support import commit_all, write_files

CONFIG = "clusters: {k: {type: kubernetes}}\nuntested_paths: [docs]"


def checked_files(cli):
    outcome = cli("launch", "--dry-run", "--cluster", "k", "--container-image", "trainer:1")
    assert outcome.code == 0, outcome.text
    return re.findall(r"^\s*[0-9a-f]{8} (\S+)$", outcome.out, re.MULTILINE)


def test_source_files_are_checked_but_not_a_version_stamp_or_untested_paths(root, cli):
    make_project(root, config=CONFIG)
    write_files(root, dict.fromkeys(["net/model.py", "net/_version.py", "docs/conf.py", "notes.txt"], "x"))
    assert checked_files(cli) == ["net/model.py", "train.sh"]


def test_of_many_files_those_that_changed_last_are_checked(root, cli):
    make_project(root, config=CONFIG)
    write_files(root, {f"net/m{number:03}.py": "1" for number in range(500)})
    commit_all(root)
    write_files(root, {"net/m498.py": "2"})
    commit_all(root)
    write_files(root, {"net/m499.py": "2"})
    checked = checked_files(cli)
    assert len(checked) == 400 and {"net/m498.py", "net/m499.py"} <= set(checked)


def test_with_a_shared_volume_nothing_is_checked(root, cli):
    make_project(root, config="clusters: {k: {type: kubernetes, shared_checkout: true}}")
    assert checked_files(cli) == []
