"""`make run`: reproduce the pipeline, with independent stages at the same time.

`dvc repro` runs one stage at a time, so this starts one DVC process for each chain of stages, in dependency order.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

import networkx as nx
from dvc.exceptions import DvcException
from dvc.repo import Repo

from seqgen.errors import UserError
from stages import run_command
from stages.params import load_params, validate_params_file
from stages.resources import select_job_count

Chain = tuple[str, ...]  # names of stages, each of which needs the one before it

DVC_COMMAND = [sys.executable, "-m", "dvc"]
STAGE_START = re.compile(r"Running stage '(.+)':")
# What DVC prints around every stage.
ROUTINE_LINE = re.compile(
    r"$|> |(Updating|Generating) lock file|To track the|\s+git add |To enable auto|\s+dvc config|Use `dvc push`"
)


def main() -> None:
    validate_params_file()
    job_count = select_job_count(os.environ.get("JOBS", ""), load_params())
    chains = plan_chains() if job_count > 1 else {}
    if len(chains) > 1:
        run_chains(chains, job_count)
    else:
        os.execv(sys.executable, [*DVC_COMMAND, "repro"])


# Planning.


def plan_chains() -> dict[Chain, set[Chain]]:
    """Return the chains of stages that may have to run, each with the chains that it needs."""
    graph = find_outdated_stages()
    if "check" in graph:  # every stage is downstream of it, but its output is constant
        run_chains({("check",): set()}, job_count=1)
        graph = find_outdated_stages()
    return merge_chains(graph)


def find_outdated_stages() -> nx.DiGraph:
    """Return the changed stages and all that are downstream of them, with edges in the order of execution."""
    try:
        with Repo() as repo:
            graph = nx.relabel_nodes(repo.index.graph.reverse(), lambda stage: stage.addressing)
            changed_stages = set(repo.status())
    except DvcException as error:
        raise UserError(str(error)) from error
    outdated_stages = changed_stages.union(*(nx.descendants(graph, stage) for stage in changed_stages))
    graph.remove_nodes_from(set(graph) - outdated_stages)
    return graph


def merge_chains(graph: nx.DiGraph) -> dict[Chain, set[Chain]]:
    """Merge the stages that follow each other without a fork or a join, since starting DVC takes seconds."""
    graph = nx.transitive_reduction(graph)
    chains: dict[str, Chain] = {}
    for stage in nx.topological_sort(graph):
        if stage in chains:
            continue
        chain = [stage]
        while graph.out_degree(chain[-1]) == 1:
            (successor,) = graph.successors(chain[-1])
            if graph.in_degree(successor) > 1:
                break
            chain.append(successor)
        chains |= dict.fromkeys(chain, tuple(chain))
    return {chain: {chains[stage] for stage in graph.predecessors(chain[0])} for chain in chains.values()}


# Running.


def run_chains(chains: dict[Chain, set[Chain]], job_count: int) -> None:
    """Run each chain after those that it needs. After a failure, the running chains finish and no other starts.

    Ctrl-C reaches every stage, since all are in this process group. Leaving the executor then waits for them.
    """
    sorter = TopologicalSorter(chains)
    sorter.prepare()
    ready_chains: list[Chain] = []
    running: dict[Future[str | None], Chain] = {}
    failed_stages: list[str] = []
    with ThreadPoolExecutor(job_count) as executor:
        while running or (sorter.is_active() and not failed_stages):
            ready_chains += sorter.get_ready()
            while ready_chains and len(running) < job_count and not failed_stages:
                chain = ready_chains.pop(0)
                running[executor.submit(run_chain, chain)] = chain
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                sorter.done(running.pop(future))
                if failed_stage := future.result():
                    failed_stages.append(failed_stage)
    if failed_stages:
        raise UserError(f"{', '.join(failed_stages)} failed; the reason is above, after the stage's name")


def run_chain(chain: Chain) -> str | None:
    """Run the stages of `chain`, and print their output after their names. Return the name of a stage that failed."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    command = [*DVC_COMMAND, "--wait-for-lock", "repro", "--single-item", *chain]
    stage = chain[0]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            if match := STAGE_START.match(line):
                stage = match[1]
                print(f"[{stage}] started\n", end="", flush=True)  # in one write, so that threads never mix lines
            elif not ROUTINE_LINE.match(line):
                print(f"[{stage}] {line}", end="", flush=True)
    return stage if process.returncode else None


if __name__ == "__main__":
    run_command(main)
