"""What files and variables say about a Linux machine. Nothing here loads a library."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple


class Manifest(NamedTuple):
    """A Vulkan driver's ICD file. `library` is None if the file is missing or damaged."""

    path: Path
    library: str | None

    @property
    def is_nvidia(self) -> bool:
        return "nvidia" in f"{self.path.name} {os.path.basename(self.library or '')}".lower()


class System:
    """The machine whose files lie under `root`. Paths in this process's variables are taken as they are."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def is_wsl(self) -> bool:
        return "microsoft" in self._read("proc/sys/kernel/osrelease").lower()

    def is_container(self) -> bool:
        marked = any(os.path.exists(self._root / mark) for mark in (".dockerenv", "run/.containerenv"))
        return marked or "KUBERNETES_SERVICE_HOST" in os.environ or "NVIDIA_DRIVER_CAPABILITIES" in os.environ

    def has_kernel_driver(self) -> bool:
        return any(os.path.exists(self._root / mark) for mark in ("proc/driver/nvidia/version", "dev/nvidiactl"))

    def has_mig_instances(self) -> bool:
        return any(self._root.glob("proc/driver/nvidia/capabilities/gpu*/mig/gi*"))

    def driver_override(self) -> str | None:
        """The variable, if one is set, that replaces the loader's search for drivers."""
        return next((name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.environ.get(name)), None)

    def manifests(self) -> list[Manifest]:
        """The ICD files that the Vulkan loader would read, in its order."""
        if override := self.driver_override():
            places = _paths(override)
        else:
            bases = [
                *(_paths("XDG_CONFIG_HOME") or [Path(os.path.expanduser("~/.config"))]),
                *(_paths("XDG_CONFIG_DIRS") or [self._root / "etc/xdg"]),
                self._root / "etc",
                *(_paths("XDG_DATA_HOME") or [Path(os.path.expanduser("~/.local/share"))]),
                *(_paths("XDG_DATA_DIRS") or [self._root / "usr/local/share", self._root / "usr/share"]),
            ]
            places = [*_paths("VK_ADD_DRIVER_FILES"), *(base / "vulkan/icd.d" for base in bases)]
        files = [
            file for place in places for file in ([place] if place.suffix == ".json" else sorted(place.glob("*.json")))
        ]
        return [Manifest(file, _library_of(file)) for file in dict.fromkeys(files)]

    def _read(self, name: str) -> str:
        try:
            return (self._root / name).read_text(errors="replace")
        except OSError:
            return ""


def _paths(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _library_of(manifest: Path) -> str | None:
    try:
        library = json.loads(manifest.read_bytes())["ICD"]["library_path"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if not isinstance(library, str) or not library.isprintable():
        return None
    # A bare name is left to the dynamic linker, and any other path starts at the manifest.
    return str(manifest.parent / library) if "/" in library else library or None
