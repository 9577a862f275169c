"""Find the DVC experiments that contain a run's result.

A DVC experiment is a git ref. It contains a result if its dvc.lock has the MD5 of the evaluation's record, which the
run has as the tag `record_md5`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from seqgen.project import run_git

RECORD_ENTRY = re.compile(r"metrics/records/\S+\s+hash: md5\s+md5: (\w+)")
SWEEP_MEMBER_REF = re.compile(r"(.+)-\d+")  # `--name sweep` gives sweep-1, sweep-2 and so on


class DvcExperiments:
    """The experiments of a repository at one moment, read with two git commands."""

    def __init__(self, root_directory: Path) -> None:
        arguments = ["for-each-ref", "--sort=committerdate", "--format=%(refname)", "refs/exps/??/*/*"]
        self.refs = run_git(root_directory, *arguments, check=False).split()  # oldest first
        self.record_hashes = read_record_hashes(root_directory, ["HEAD", *self.refs])

    def get_present_name(self, tags: Mapping[str, str]) -> str | None:
        """Return the name under which `dvc exp apply` now finds the result of a run with these `tags`.

        That is the tag `dvc_experiment`, unless it was renamed. Return None if no experiment has the result any more,
        or if the run never had that tag.
        """
        if "dvc_experiment" not in tags:
            return None
        if "record_md5" not in tags:  # a run of an early release, for which the name must suffice
            return tags["dvc_experiment"] if tags["dvc_experiment"] in map(get_name, self.refs) else None
        names = self.list_names(self.refs, tags["record_md5"])
        return tags["dvc_experiment"] if tags["dvc_experiment"] in names else next(iter(names), None)

    def list_run_names(self, tags: Mapping[str, str]) -> list[str]:
        """Return the experiments to name a run after, oldest first: its own, and the sweeps' members that equal it."""
        record_md5 = tags.get("record_md5", "")
        own_names = [self.get_present_name(tags), *tags.get("dvc_experiments", "").split()]
        names = {*own_names, *self.list_sweep_members(record_md5)}
        return [name for name in dict.fromkeys(self.list_names(self.refs, record_md5)) if name in names]

    def find_origin(self, record_md5: str) -> str | None:
        """Return the name of the oldest experiment that contains a result, or None if the last commit does too."""
        if record_md5 in self.record_hashes["HEAD"]:
            return None
        return next(iter(self.list_names(self.refs, record_md5)), None)

    def list_sweep_members(self, record_md5: str) -> list[str]:
        """Return the names of the sweeps' members that contain a result, unless the whole sweep shares it."""
        sweeps = defaultdict(list)
        for ref in self.refs:
            if match := SWEEP_MEMBER_REF.fullmatch(ref):
                sweeps[match[1]].append(ref)
        names = []
        for refs in sweeps.values():
            members = self.list_names(refs, record_md5)
            if len(members) < len(refs):
                names += members
        return names

    def list_names(self, refs: Iterable[str], record_md5: str) -> list[str]:
        """Return the names of those of `refs` that contain a result."""
        return [get_name(ref) for ref in refs if record_md5 in self.record_hashes[ref]]


def get_name(ref: str) -> str:
    return ref.rsplit("/", 1)[-1]


def read_record_hashes(root_directory: Path, refs: list[str]) -> dict[str, set[str]]:
    """Return the MD5 of each evaluation's record in the dvc.lock of each of `refs`."""
    options = ["--heading", "--break", "--no-color", "--no-line-number", "--after-context=2"]
    output = run_git(root_directory, "grep", *options, "metrics/records/", *refs, "--", "dvc.lock", check=False)
    hashes: dict[str, set[str]] = {ref: set() for ref in refs}
    for section in filter(None, output.split("\n\n")):
        ref, _, entries = section.partition(":dvc.lock\n")
        hashes[ref] = set(RECORD_ENTRY.findall(entries))
    return hashes
