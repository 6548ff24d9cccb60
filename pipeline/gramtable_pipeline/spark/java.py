"""Finds a Java that Spark runs on."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gramtable_schemas.errors import Error

SUPPORTED_VERSIONS = ("17", "21", "25")
INSTALL_ADVICE = (
    "brew install --cask temurin@17" if sys.platform == "darwin" else "sudo apt-get install default-jre-headless"
)


def java_home() -> Path:
    """Tries `JAVA_HOME`, the `jdk` that the Makefile links into its environment, and the `PATH`."""
    homes = (os.environ.get("JAVA_HOME"), Path(sys.prefix) / "jdk")
    for java in (*(Path(home) / "bin" / "java" for home in homes if home), shutil.which("java")):
        if java and (home := _home_if_supported(Path(java))):
            return home
    raise Error(f"Spark needs Java 17, 21 or 25, and none was found. Set JAVA_HOME, or run: {INSTALL_ADVICE}")


def _home_if_supported(java: Path) -> Path | None:
    try:
        report = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    except OSError:
        return None
    properties = dict(re.findall(r"(java\.home|java\.specification\.version) = (.*)", report))
    supported = properties.get("java.specification.version") in SUPPORTED_VERSIONS
    return Path(properties["java.home"]) if supported else None
