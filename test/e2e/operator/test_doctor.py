"""bbctl.commands.doctor, on this node and on made-up ones."""

import pytest
from operating import ask

from bbctl.commands.doctor import Node, check_node

MEMINFO = "HugePages_Total: {}\nHugePages_Free: {}\nHugepagesize: 2048 kB\n"
DRIVE = "sys/bus/pci/devices/0000:5e:00.0"
SOUND = {
    "proc/meminfo": MEMINFO.format(1024, 1024),
    "proc/mounts": "hugetlbfs /dev/hugepages hugetlbfs rw 0 0\n",
    "proc/self/limits": "Max locked memory         unlimited            unlimited            bytes\n",
    "proc/self/status": "CapEff:\t0000000000000000\n",
    "sys/kernel/iommu_groups/0": "",
    f"{DRIVE}/class": "0x010802\n",
    "sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
    "dev/infiniband/uverbs0": "",
    "dev/infiniband/rdma_cm": "",
    "etc/libibverbs.d/mlx5.driver": "",
}


def troubles(root, changes, driver="vfio-pci", **target):
    for name, text in (SOUND | changes).items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
    (root / DRIVE / "driver").symlink_to(f"../../drivers/{driver}")
    return [finding for finding in check_node(Node(root, **target)) if finding.state != "ok"]


def test_a_sound_node_has_no_trouble(tmp_path):
    assert troubles(tmp_path, {}) == []


@pytest.mark.parametrize(
    ("changes", "check", "state", "remedy"),
    [
        ({"proc/meminfo": MEMINFO.format(100, 20)}, "hugepages", "warn", "vm.nr_hugepages=400,"),
        ({"proc/mounts": ""}, "hugepages", "warn", "mount -t hugetlbfs"),
        ({"sys/kernel/iommu_groups/0": None}, "IOMMU", "fail", "intel_iommu=on"),
        (
            {"proc/self/limits": "Max locked memory  65536  65536  bytes\n"},
            "locked memory",
            "warn",
            "memlock",
        ),
        ({"sys/class/infiniband/mlx5_0/ports/1/state": "2: INIT\n"}, "fabric", "warn", "subnet manager"),
        ({"dev/infiniband/rdma_cm": None}, "fabric", "warn", "rdma_ucm"),
        ({"etc/libibverbs.d/mlx5.driver": None}, "fabric", "warn", "ibverbs-providers"),
    ],
)
def test_each_lack_has_its_remedy(tmp_path, changes, check, state, remedy):
    (finding,) = troubles(tmp_path, changes)
    assert (finding.check, finding.state) == (check, state) and remedy in finding.remedy


def test_a_running_target_is_judged_by_what_it_uses(tmp_path):
    limits = {"proc/7/limits": SOUND["proc/self/limits"]}
    found = troubles(tmp_path, limits, "nvme", pid=7, fabric="tcp:eth0")
    assert [finding.check for finding in found] == ["hugepages", "IOMMU", "fabric"]
    assert "restart the target" in found[0].remedy and "--listen" in found[2].remedy


def test_it_runs_beside_a_live_a_dead_and_no_target(target):
    def state_of_target():
        findings = ask(target, "doctor", check=False)
        assert all(finding["remedy"] for finding in findings if finding["state"] != "ok")
        return {finding["check"]: finding["state"] for finding in findings}["target"]

    assert state_of_target() == "ok" and "the target's limit" in target.bbctl("doctor", check=False).stdout
    target.kill()
    assert state_of_target() == "fail" and target.bbctl("doctor", check=False).returncode == 1
    target.socket.unlink()
    assert state_of_target() == "warn"
