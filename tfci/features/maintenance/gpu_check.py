"""The check of `tfci doctor` that a container gets the GPU which `docker.args` asks for."""

import contextlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import TfciError
from tfci.execution.containers.engine import EngineInfo
from tfci.execution.subrunner import OutputCollector, run_commands, where_jobs_run
from tfci.jobs import docker_args
from tfci.profiles.config import Config
from tfci.request import RunOptions
from tfci.util.findings import Finding, Status

# The devices of NVIDIA's driver, of Tegra, of WSL, of AMD's and of any other.
_LIST_DEVICES = """
for file in /dev/nvidia[0-9]* /dev/nvhost-gpu /dev/nvgpu /dev/dxg /dev/kfd /dev/dri/renderD*; do
  [ ! -e "$file" ] || echo "device $file"
done
"""
# A name in the Container Device Interface (CDI), such as nvidia.com/gpu=all, or a device of NVIDIA's driver.
_GPU_DEVICE = re.compile(r"[\w.-]+/gpu=|/dev/nvidia")
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_CDI_KIND = re.compile(rb"""\bkind["']?\s*:\s*["']?[\w.-]+/gpu\b""")
_FIX = (
    "Install the NVIDIA Container Toolkit, or use a CDI device, as in --device=nvidia.com/gpu=all. "
    "To build without a GPU: --set docker.args="
)


def check(config: Config, info: EngineInfo, *, can_start: bool) -> Finding:
    """Look for a GPU in the container, or for what would provide one if there is no container yet."""
    if not _asks_for_gpu(config.settings.docker.args):
        return Finding("gpu", Status.SKIPPED, "docker.args asks for no GPU.")
    if can_start:
        return _look_in_container(config)
    if "nvidia" in info.runtimes or shutil.which("nvidia-container-runtime-hook"):
        return Finding("gpu", Status.PASSED, "NVIDIA's container runtime is installed.")
    if file := _cdi_specification((*_CDI_FOLDERS, *info.cdi_folders)):
        return Finding("gpu", Status.PASSED, f"{file} describes a GPU for CDI.")
    message = "docker.args asks for a GPU, but the engine has no NVIDIA runtime and no CDI device for one."
    return Finding("gpu", Status.FAILED, message, fix=_FIX)


def _asks_for_gpu(args: Sequence[str]) -> bool:
    if docker_args.values(args, "--gpus") or any(
        "nvidia" in one for one in docker_args.values(args, "--runtime")
    ):
        return True
    return any(map(_GPU_DEVICE.match, docker_args.values(args, "--device")))


def _look_in_container(config: Config) -> Finding:
    """A start that works proves nothing, since Podman 4 accepts --gpus and ignores it."""
    output, command = OutputCollector(), where_jobs_run(config, "sh", "-c", _LIST_DEVICES)
    try:
        run_commands(config, [command], RunOptions(keep_image=True), [output])
    except TfciError as error:
        return Finding("gpu", Status.FAILED, str(error).partition("\n")[0], fix=_FIX)
    if devices := re.findall(r"(?m)^device (\S+)", output.text):
        return Finding("gpu", Status.PASSED, f"The container has {', '.join(devices)}.")
    return Finding("gpu", Status.FAILED, "docker.args asks for a GPU, but the container has none.", fix=_FIX)


def _cdi_specification(folders: Sequence[str]) -> Path | None:
    for file in (file for folder in folders for file in sorted(Path(folder).glob("*"))):
        with contextlib.suppress(OSError):
            if file.suffix in (".json", ".yaml") and _CDI_KIND.search(file.read_bytes()):
                return file
    return None
