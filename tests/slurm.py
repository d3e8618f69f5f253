"""A real Slurm of one node, on loopback, that lives in a temporary folder."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"

# Dask's side of staying on loopback, and of jobs that fit on this node.
DASK_SETTINGS = {
    "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": "{'host': '127.0.0.1'}",
    "DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS": "['--host', '127.0.0.1', '--no-dashboard', "
    "'--dashboard-address', '127.0.0.1:0']",
    "DASK_JOBQUEUE__SLURM__CORES": "1",
    "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
}


def is_installed():
    return all(shutil.which(name, path=SEARCH_PATH) for name in ("munged", "slurmd", "sbatch"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running():
    """Start Slurm, and give the environment in which commands reach it."""
    # Slurm listens on all addresses, or else on that of the host's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        raise OSError("Map this host's name to 127.0.0.1 in /etc/hosts, to keep Slurm on loopback.")
    with ExitStack() as cleanup:
        # munge wants a short path that all may search, which pytest's folders are not.
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        home.chmod(0o755)
        (home / "slurm.conf").write_text(_configuration(home))
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))
        environment = os.environ | {"SLURM_CONF": str(home / "slurm.conf"), "PATH": SEARCH_PATH}

        def start(*command):
            log = cleanup.enter_context((home / f"{command[0]}.log").open("w"))
            daemon = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.terminate)

        def until(condition):
            deadline = time.monotonic() + 30
            while not condition():
                if time.monotonic() > deadline:
                    raise TimeoutError("".join(log.read_text() for log in home.glob("*.log")))
                time.sleep(0.1)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{o}={home / name}" for o, name in files.items()))
        until((home / "socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        until(lambda: ask(environment, "sinfo", "--noheader", "--format=%t") == ["idle"])
        cleanup.callback(until, lambda: not ask(environment, "squeue", "--noheader"))
        cleanup.callback(ask, environment, "scancel", "--partition=all")
        yield environment


def ask(environment, *command):
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.split()


def _configuration(home):
    address = socket.gethostbyname(socket.gethostname())
    return f"""
ClusterName=dkrr
SlurmctldHost=localhost({address})
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
SlurmUser={getpass.getuser()}
SlurmdUser={getpass.getuser()}
AuthInfo=socket={home}/socket
StateSaveLocation={home}/controller
SlurmdSpoolDir={home}/node
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
NodeName=node NodeAddr={address} CPUs=8 RealMemory=64000
PartitionName=all Nodes=node Default=YES
""".lstrip()
