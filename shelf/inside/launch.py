"""Starts one command in the toolchain, and ends all that it started.

The command comes as one line of JSON on stdin, so no secret shows in a process list. Stdin then stays open as a
lifeline: when shelf closes it, or dies, the command is killed. An interactive command comes as an argument instead.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

PEAK_MEMORY = "shelf: peak memory in bytes: "
KEEPS_NETWORK = "shelf: this machine does not let a process give up the network, so the command keeps it"
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET, PR_SET_CHILD_SUBREAPER = 0x20000, 0x10000000, 0x40000000, 36
MS_BIND, MS_REC, MS_UNBINDABLE, MS_SLAVE = 0x1000, 0x4000, 0x20000, 0x80000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# Linux allows a quarter of the stack for arguments, and a link of thousands of objects needs more than the usual.
STACK_BYTES = 64 << 20
OPEN_FILES = 65536  # a large Rust link holds more than the usual 1,024
libc = ctypes.CDLL(None, use_errno=True)


def environment(spec: dict[str, Any]) -> dict[str, str]:
    dropped = {*spec["unset"], *filter(re.compile(spec["secret_names"]).search, os.environ)}
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env.update(spec["env"])
    for name, value in spec["if_set"].items():
        if env.get(name):
            env[name] = value
    for name, folders in spec["prepend"].items():
        env[name] = os.pathsep.join(filter(None, [*folders, env.get(name)]))
    return env


def unshare(namespaces: int) -> bool:
    """Without privilege, inside a user namespace in which the user is still the same."""
    if libc.unshare(namespaces) == 0:
        return True
    user, group = os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWUSER | namespaces) != 0:
        return False
    with contextlib.suppress(OSError):  # some kernels refuse the map; files are still made as the same user
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def leave_network() -> None:
    if unshare(CLONE_NEWNET):
        raise_loopback()
    else:
        print(KEEPS_NETWORK, flush=True)


def mount(source: str | Path, target: str | Path, kind: bytes | None, flags: int) -> None:
    if libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), f"a mount of {source}")


def show_at(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(exist_ok=True)
    else:
        target.touch()
    mount(source, target, None, MS_BIND | MS_REC)


def enter_root_with(mounts: dict[str, str], root: Path) -> None:
    """The machine's own files, and beside them each mount under its name in /shelf, as a container has it.

    No user may make /shelf itself, so this makes a new root on the empty folder `root`. Only this process sees it.
    """
    if not unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "a mount namespace")
    mount("none", "/", None, MS_REC | MS_SLAVE)
    mount("tmpfs", root, b"tmpfs", 0)
    mount("none", root, None, MS_UNBINDABLE)
    (root / "shelf").mkdir()
    places = {**{path.name: str(path) for path in Path("/shelf").glob("*")}, **mounts}
    for name, source in places.items():
        show_at(Path(source), root / "shelf" / name)
    for entry in os.scandir("/"):
        if entry.name == "shelf":
            continue
        if entry.is_symlink():
            (root / entry.name).symlink_to(Path(entry).readlink())
        else:
            show_at(Path(entry), root / entry.name)
    os.chroot(root)
    os.chdir("/")


def raise_loopback() -> None:
    """It is down in a new namespace, and torch.distributed talks to itself through it."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        print(f"shelf: the command has no loopback: {error.strerror}", flush=True)


def raise_limit(kind: int, wanted: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if 0 <= soft < wanted:
        resource.setrlimit(kind, (wanted if hard < 0 else min(wanted, hard), hard))


def descendants() -> dict[int, int]:
    """The resident bytes of each living process below this one."""
    children: dict[int, dict[int, int]] = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with contextlib.suppress(OSError, IndexError):
                fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z":
                    children.setdefault(int(fields[1]), {})[int(entry.name)] = int(fields[21]) * resource.getpagesize()
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        below = children.pop(parents.pop(), {})
        found.update(below)
        parents.extend(below)
    return found


def kill_descendants() -> None:
    # Not by process group: ninja gives each compiler its own.
    for _ in range(100):
        if not (living := descendants()):
            return
        for pid in living:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def hand_over(folders: list[str], user: int, group: int) -> None:
    """Gives what root made in a container to the user who started it."""
    for folder in folders:
        for path in Path(folder).rglob("*"):
            with contextlib.suppress(OSError):
                if path.lstat().st_uid == 0:
                    os.lchown(path, user, group)


def supervise(child: "subprocess.Popen[bytes]") -> int:
    over = threading.Event()

    def hold_lifeline() -> None:
        while os.read(0, 4096):
            pass
        over.set()

    def wait_for_child() -> None:
        child.wait()
        over.set()

    signal.signal(signal.SIGTERM, lambda *_: child.kill())
    for watcher in (hold_lifeline, wait_for_child):
        threading.Thread(target=watcher, daemon=True).start()
    peak = 0
    while not over.wait(0.5):
        peak = max(peak, sum(descendants().values()))
    kill_descendants()
    status = child.wait()
    print(f"\n{PEAK_MEMORY}{max(peak, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)}", flush=True)
    return status


def main() -> int:
    interactive = len(sys.argv) > 1
    spec = json.loads(sys.argv[1] if interactive else sys.stdin.readline())
    env = environment(spec)
    if spec["leave_network"]:
        leave_network()
    raise_limit(resource.RLIMIT_STACK, STACK_BYTES)
    raise_limit(resource.RLIMIT_NOFILE, OPEN_FILES)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if spec["umask"] is not None:
        os.umask(spec["umask"])
    try:
        if spec["mounts"]:
            enter_root_with(spec["mounts"], Path(spec["root"]))
        for argv in spec["prepare"]:
            if subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, check=False).returncode:
                print(f"error: `{' '.join(argv)}` failed. Run it once while building the image", flush=True)
                return 1
        stdin = None if interactive else subprocess.DEVNULL
        child = subprocess.Popen(spec["argv"], env=env, cwd=spec["cwd"], stdin=stdin)
        status = child.wait() if interactive else supervise(child)
    except OSError as error:
        print(f"shelf: cannot start {error.filename}: {error.strerror}", flush=True)
        return 127
    finally:
        if spec["owner"] and os.geteuid() == 0:
            hand_over(spec["writable"], *spec["owner"])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
