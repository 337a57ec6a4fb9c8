"""A site's copy of the Slurm scripts, and calls of them with the arguments of each version of Slurm."""

import json
import shutil
from pathlib import Path

from bbperf.process import run

CALLER = Path(__file__).with_name("call_hook.lua")

# As in 23.02 and later. Of each, 22.05 passes so many.
SIGNATURES = {
    "job_process": ("script uid gid job_info", 1),
    "pools": ("", 0),
    "setup": ("job_id uid gid pool bb_size script job_info", 6),
    "data_in": ("job_id script uid gid job_info", 2),
    "test_data_in": ("job_id script uid gid job_info", None),
    "real_size": ("job_id uid gid job_info", 1),
    "paths": ("job_id script path_file uid gid job_info", 3),
    "pre_run": ("job_id script uid gid job_info", 2),
    "post_run": ("job_id script uid gid job_info", 2),
    "data_out": ("job_id script uid gid job_info", 2),
    "test_data_out": ("job_id script uid gid job_info", None),
    "job_teardown": ("job_id script hurry uid gid", 3),
    "get_status": ("uid gid", 0),
}


class HookFailed(Exception):
    pass


def install_scripts(build, folder, **settings):
    for script in (build.root / "share/bbtarget/slurm").iterdir():
        shutil.copy(script, folder)
    fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    (folder / "burst_buffer_site.lua").write_text(f"return {{ {fields} }}\n")


def settings_for(target):
    return {
        "servers": target.address,
        "helper": f"{target.build.root}/bin/bbslurm -s {target.socket}",
        "preload": str(target.build.preload),
    }


def call(script, function, *arguments, lua="lua5.1"):
    ran = run([lua, CALLER, script, function, *arguments], cwd=script.parent)
    status, _, text = ran.stdout.partition("\n")
    if status != "0":
        raise HookFailed(text + ran.stderr if function != "slurm_job_submit" else ran.stderr)
    return text


class Job:
    def __init__(self, folder, job_id, text, uid=1000, gid=1000, version="26.05"):
        self.folder = folder
        self.version = version
        place = folder / f"hash.{job_id % 10}/job.{job_id}"
        place.mkdir(parents=True, exist_ok=True)
        self.script = place / "script"
        self.script.write_bytes(f"#!/bin/bash\n{text}\n".encode(errors="surrogateescape"))
        self.values = {
            "job_id": job_id,
            "uid": uid,
            "gid": gid,
            "script": self.script,
            "path_file": place / "path",
        }
        self.values |= {"pool": "bb", "bb_size": 0, "hurry": "false", "job_info": "job_info:12:climate"}

    def call(self, hook, **changes):
        names, in_first = SIGNATURES[hook]
        if in_first is None and self.version < "24.05":
            return ""
        given = names.split()[: in_first if self.version == "22.05" else None]
        arguments = [(self.values | changes)[name] for name in given]
        lua = "lua5.4" if self.version >= "24.05" else "lua5.1"
        return call(self.folder / "burst_buffer.lua", f"slurm_bb_{hook}", *arguments, lua=lua)

    def start(self):
        """Returns the job's environment."""
        for hook in ("job_process", "setup", "data_in", "test_data_in", "paths", "pre_run"):
            assert self.call(hook) != "BUSY"
        lines = self.values["path_file"].read_text().splitlines()
        return {"SLURM_JOB_ID": self.values["job_id"], **dict(line.split("=", 1) for line in lines)}

    def finish(self):
        for hook in ("post_run", "data_out", "test_data_out", "job_teardown"):
            assert self.call(hook) != "BUSY"
