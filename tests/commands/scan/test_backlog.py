"""Tasks go to the worker that has the least to read for them."""

from wheelguard.commands.scan.backlog import Backlog, WorkerTask


def take_in_turns(tasks, has_read):
    """Return the arguments of the tasks that the workers 1 and 2 get."""
    backlog = Backlog(tasks, has_read, worker_count=2)
    taken = {1: [], 2: []}
    while not backlog.is_empty:
        worker = min(taken, key=lambda worker: len(taken[worker]))
        taken[worker].append(tasks[backlog.take_for(worker)].argument)
    assert sorted(taken[1] + taken[2]) == sorted(task.argument for task in tasks)
    return taken


def test_a_pair_follows_the_partner_of_a_distribution_that_is_in_many_pairs():
    pairs = [WorkerTask(name, {"large": 30, name: 10}) for name in "abcd"]

    taken = take_in_turns(pairs, {1: {"large", "a", "b"}, 2: {"c", "d"}})

    assert sorted(taken[2]) == ["c", "d"]


def test_a_distribution_goes_with_its_requirement_unless_most_have_that_requirement():
    tasks = [WorkerTask("common", {"common": 100}), WorkerTask("base", {"base": 50})]
    tasks += [WorkerTask(name, {name: 10}, {"common", "base"}) for name in "ab"]
    tasks += [WorkerTask(name, {name: 20}, {"common"}) for name in "cdef"]

    taken = take_in_turns(tasks, {})

    assert taken[1][0] == "common"
    assert {"base", "a", "b"} <= set(taken[2])
