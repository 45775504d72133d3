#!/usr/bin/env python3
"""Checks wattshare on a real GPU, in under eight minutes. It changes no setting.

usage: check.py WATTSHARE FOLDER [SCALE]

It needs Python with PyTorch, and the first GPU free. SCALE multiplies every duration.
FOLDER receives results.json and the recordings. A step that fails does not stop the
others, and makes the exit status 1.
"""

import contextlib
import gzip
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.dont_write_bytecode = True
from driver import Driver

LOADS = [sys.executable, str(Path(__file__).with_name("loads.py"))]


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=200).stdout


def cpu_seconds(proc):
    return sum(map(int, (proc / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


class Check:
    def __init__(self, binary, folder, scale):
        self.binary, self.folder, self.scale, self.gpu = binary, folder, scale, Driver()
        self.interval = f"--interval={max(0.2, scale)}s"
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu.uuid
        self.rates = json.loads(output(*LOADS, "rates", str(scale)))

    def load(self, kind, seconds):
        return [*LOADS, kind, str(max(1, round(self.rates[kind] * seconds * self.scale)))]

    def serve(self, state):
        return running(self.binary, "serve", "--state-dir", state, "--web.listen-address=127.0.0.1:0", "--control.mode=off", self.interval)

    def mean_watts(self, seconds):
        time.sleep(3 * self.scale)
        began, joules = time.monotonic(), self.gpu.joules()
        time.sleep(seconds * self.scale)
        return round((self.gpu.joules() - joules) / (time.monotonic() - began), 2)

    def doctor(self):
        return subprocess.run([self.binary, "doctor"], stdout=subprocess.PIPE, text=True, timeout=60).stdout

    def books(self):
        """Do the books match the counter? They must lie between its rise while the loads ran, and over the daemon's life."""
        with tempfile.TemporaryDirectory() as state:
            report = [self.binary, "report", "--state-dir", state]

            def booked():
                answer = subprocess.run([*report, "--by", "gpu", "--format", "json"], capture_output=True, text=True).stdout
                return sum(row["measured_joules"] for row in json.loads(answer or "{}").get("rows") or [] if row["gpu"] == self.gpu.uuid)

            started, deadline = self.gpu.joules(), time.monotonic() + 60
            with self.serve(state):
                while not booked() and time.monotonic() < deadline:
                    time.sleep(0.2)
                loaded = self.gpu.joules()
                with running(*self.load("copy", 6)) as other:
                    output(*self.load("matmul", 6))
                    other.wait()
                least = self.gpu.joules() - loaded
                time.sleep(2 * self.scale)
            most, joules = self.gpu.joules() - started, booked()
            if not least - 0.001 <= joules <= most + 0.001:
                raise RuntimeError(f"booked {joules} J, and the counter rose by {least} to {most} J")
            return {"counter_joules": [least, most], "booked_joules": joules, "report": output(*report)}

    def validate(self):
        results = {}
        for kinds in ("matmul", "copy", "tiny"), ("matmul", "server"), ("train", "decode"):
            name = "validate-" + "-".join(kinds)
            commands = [shlex.join(self.load(kind, 12)) for kind in kinds]
            results[name] = output(self.binary, "validate", "--gpu", self.gpu.uuid, self.interval,
                                   "--recording", str(self.folder / f"{name}.jsonl.gz"), *commands)
        return results

    def probes(self):
        """Launches counted in eager mode and with graphs, and what counting costs the load."""
        results = {}
        for kind in "tiny", "paced", "graph":
            load, recording = self.load(kind, 6), self.folder / f"probes-{kind}.jsonl.gz"
            bare = float(output(*load))
            with running(self.binary, "record", "--ebpf=on", self.interval, str(recording)):
                probed = float(output(*load))
            samples = [json.loads(line) for line in gzip.open(recording)]
            counts = [p["launches"] for s in samples for p in s.get("procs", []) if "launches" in p]
            results[kind] = {"steps": int(load[-1]), "seconds": bare, "seconds_probed": probed, "launch_counts": counts}
        return results

    def idle(self):
        """Do we ourselves cost watts? The daemon samples GPM only while a context exists."""
        watts = {"bare": self.mean_watts(6)}
        with tempfile.TemporaryDirectory() as state:
            with self.serve(state):
                watts["bare, sampled"] = self.mean_watts(6)
            with running(*LOADS, "park", "120") as parked:
                parked.stdout.readline()
                watts["context"] = self.mean_watts(6)
                with self.serve(state):
                    watts["context, sampled"] = self.mean_watts(6)
        return watts

    def sensors(self):
        """The daemon's cost, and raw behaviour of the driver, under two time-sliced loads."""
        results = {}
        with running(*self.load("matmul", 90)), running(*self.load("copy", 90)):
            time.sleep(5 * self.scale)
            results["daemon"] = self.cost(15)
            for read in self.gpu.joules, self.gpu.watts, self.gpu.utilization:
                began = time.perf_counter()
                for _ in range(20):
                    read()
                results[f"microseconds to read {read.__name__}"] = round((time.perf_counter() - began) / 20 * 1e6)
            for hertz in 1, 10, 100:
                results[f"polled at {hertz} Hz"] = self.poll(hertz / self.scale, 5 * self.scale)
            for window in 0.2, 1, 5:
                results[f"utilization over {window} s"] = draws = []
                for _ in range(8):
                    draws.append(self.gpu.utilization(window))
                    time.sleep(0.4 * self.scale)
        return results

    def cost(self, seconds):
        with tempfile.TemporaryDirectory() as state, self.serve(state) as daemon:
            time.sleep(3 * self.scale)
            proc = Path(f"/proc/{daemon.pid}")
            began, spent = time.monotonic(), cpu_seconds(proc)
            time.sleep(seconds * self.scale)
            return {
                "cpu_ms_a_second": round(1000 * (cpu_seconds(proc) - spent) / (time.monotonic() - began), 2),
                "memory": re.findall(r"(VmHWM|RssAnon|RssFile):\s+(.*)", (proc / "status").read_text()),
            }

    def poll(self, hertz, seconds):
        readings, end = [], time.monotonic() + seconds
        while len(readings) < 2 or readings[-1][0] < end:
            readings.append((time.monotonic(), self.gpu.joules(), self.gpu.watts()))
            time.sleep(1 / hertz)
        pairs = list(zip(readings, readings[1:]))
        moves = [b[0] for a, b in pairs if a[1] != b[1]]
        return {
            "counter_joules": round(readings[-1][1] - readings[0][1], 1),
            "integrated_joules": round(sum((b[0] - a[0]) * (a[2] + b[2]) / 2 for a, b in pairs), 1),
            "seconds_between_steps": round(statistics.median(b - a for a, b in zip(moves, moves[1:])), 3) if len(moves) > 1 else None,
        }


def main(binary, folder, scale="1"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    check, results, failed = Check(os.path.abspath(binary), folder, float(scale)), {}, []
    for step in check.doctor, check.books, check.validate, check.probes, check.idle, check.sensors:
        print(f"== {step.__name__}", flush=True)
        try:
            results[step.__name__] = result = step()
        except Exception:
            results[step.__name__] = result = traceback.format_exc()
            failed.append(step.__name__)
        for key, value in (result if isinstance(result, dict) else {"": result}).items():
            print(f"{key}\n{value}" if isinstance(value, str) else f"{key}: {value}", flush=True)
        (folder / "results.json").write_text(json.dumps(results, indent=1))
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
