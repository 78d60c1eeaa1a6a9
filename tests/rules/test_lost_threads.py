"""A forked worker that waits for threads which stayed in its parent, and hangs of other kinds."""

import subprocess

import pytest

from tests.support.results import loud

#: A pool with one thread, which the first call of ``work`` starts.
POOL = """
    #include <pthread.h>
    #include <semaphore.h>
    #include <unistd.h>
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static int started, pending;
    static void *serve(void *unused) {
        pthread_mutex_lock(&mutex);
        for (;;) {
            pending = 0;
            pthread_cond_broadcast(&changed);
            while (!pending) pthread_cond_wait(&changed, &mutex);
        }
    }
    int work(void) {
        pthread_t thread;
        pthread_mutex_lock(&mutex);
        if (!started++) pthread_create(&thread, 0, serve, 0);
        pending = 1;
        pthread_cond_broadcast(&changed);
        while (pending) pthread_cond_wait(&changed, &mutex);
        return pthread_mutex_unlock(&mutex);
    }
    int block(void) { sem_t never; sem_init(&never, 0, 0); return sem_wait(&never) + 1; }
    int nap(void) { return usleep(900000) + 1; }
"""
CPP_POOL = """
    #include <condition_variable>
    #include <future>
    #include <thread>
    static auto &mutex = *new std::mutex;
    static auto &changed = *new std::condition_variable;
    static std::promise<int> *task;
    static void serve() {
        std::unique_lock<std::mutex> lock(mutex);
        for (;;) {
            changed.wait(lock, [] { return task; });
            task->set_value(0);
            task = nullptr;
        }
    }
    extern "C" int work() {
        static bool started = (std::thread(serve).detach(), true);
        auto *promise = new std::promise<int>;
        auto result = promise->get_future();
        { std::lock_guard<std::mutex> lock(mutex); task = promise; }
        changed.notify_all();
        return result.get();
    }
"""
SCRIPT = """
import multiprocessing, threading, time
import idle, pool
lock = threading.Lock()
def task():
    {in_worker}
if {condition}:
    idle.lib.work()
    {before}
    worker = multiprocessing.get_context("fork").Process(target=task, daemon=True)
    worker.start()
    {after}
    worker.join({seconds})
    assert worker.exitcode == 0
"""
exhaustive = [pytest.mark.slow, pytest.mark.exhaustive]


def script(in_worker="pool.lib.work()", before="pool.lib.work()", after="", **changes):
    fields = {"condition": "True", "seconds": 1.5, **changes}
    return SCRIPT.format(in_worker=in_worker, before=before, after=after, **fields)


@pytest.fixture
def pools(lab):
    """Two packages with a pool each. Only that of ``pool`` is used in the worker."""
    return [lab.native(name, POOL, flags=["-pthread", "-O2"]) for name in ("idle", "pool")]


def the_hang(result):
    assert loud(result) == [("threading-runtime", "error")]
    [finding] = result.findings("error")
    assert finding["distributions"] == ["pool"]
    [fix] = [fix for fix in finding["fixes"] if fix["audience"] == "user"]
    return finding, fix


def test_run_blames_the_library_in_which_the_worker_waits(run, pools):
    finding, fix = the_hang(run(script(seconds=None), *pools, options=["--timeout", "5"]))

    assert "pool/libpool.so" in finding["message"]
    assert (finding["evidence"], fix["status"]) == ("observed", "untested")
    assert "__main__" in str(fix)


def test_check_sees_a_worker_of_os_fork_that_died_of_its_alarm(check, pools):
    probe = """
        import os, signal, pool
        pool.lib.work()
        if not (pid := os.fork()):
            signal.alarm(1)
            os._exit(pool.lib.work())
        assert os.waitpid(pid, 0)[1] == 0
    """
    _finding, fix = the_hang(check(pools[1], probe=probe))

    assert fix["status"] == "untested"
    assert "new processes" in str(fix)


@pytest.mark.slow
def test_spawning_proves_the_cause_and_is_verified(check, pools):
    probe = script(condition="__name__ == '__main__'", seconds=3)
    finding, fix = the_hang(check(*pools, probe=probe))

    assert (finding["evidence"], fix["status"]) == ("proven", "verified")
    assert "wheelguard fix" not in finding["message"]  # no guard carries a start method


@pytest.mark.slow
def test_a_pool_of_the_cpp_library(lab, run, pools):
    try:
        pool = lab.native("pool", CPP_POOL, flags=["-pthread", "-O2"], compiler="c++")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a C++ compiler")

    the_hang(run(script(), pools[0], pool))


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param({"in_worker": "pool.lib.block()", "before": ""}, id="no threads"),
        pytest.param(
            {"in_worker": "lock.acquire()", "before": "pool.lib.work(); lock.acquire()"},
            id="the user's lock",
        ),
        pytest.param({"in_worker": "time.sleep(60)"}, id="Python code", marks=exhaustive),
        pytest.param(
            {"in_worker": "pool.lib.block()", "before": "", "after": "pool.lib.work()"},
            id="threads after the fork",
            marks=exhaustive,
        ),
        pytest.param(
            {"in_worker": "raise SystemExit(pool.lib.nap())", "seconds": 30},
            id="a wait that ends",
            marks=exhaustive,
        ),
    ],
)
def test_other_failures_of_a_worker_are_not_blamed_on_threads(run, pools, parts):
    assert loud(run(script(**parts), *pools)) == [("unexplained-failure", "error")]
