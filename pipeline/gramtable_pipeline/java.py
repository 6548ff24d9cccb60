"""Finds a Java that Spark runs on. `python -m gramtable_pipeline.java` prints its home."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyspark

from gramtable_schemas.errors import Error

INSTALL_ADVICE = (
    "brew install --cask temurin@17" if sys.platform == "darwin" else "sudo apt-get install default-jre-headless"
)
# From each release's own documentation, the newest first.
_JAVAS_SINCE = {(4, 2): ("17", "21", "25"), (4, 0): ("17", "21"), (3, 5): ("8", "11", "17")}


def javas_for(spark: str) -> tuple[str, ...]:
    """Lists the versions of Java that a version of Spark runs on, and refuses a Spark that is too old."""
    release = tuple(map(int, re.findall(r"\d+", spark)[:2]))
    for since, javas in _JAVAS_SINCE.items():
        if release >= since:
            return javas
    raise Error(
        f"gramtable needs Spark 3.5 or newer, and this is Spark {spark}. Upgrade it, or choose a newer cluster."
    )


def check_spark() -> None:
    javas_for(pyspark.__version__)


def check_java(java: str, spark: str) -> None:
    if java.removeprefix("1.") not in (javas := javas_for(spark)):
        raise Error(f"Spark {spark} needs Java {_either(javas)}, and it was started on Java {java}. Set JAVA_HOME.")


def _either(versions: tuple[str, ...]) -> str:
    return f"{', '.join(versions[:-1])} or {versions[-1]}"


def java_home() -> Path:
    """Tries `JAVA_HOME`, the `jdk` that the Makefile links into its environment, and the `PATH`."""
    homes = (os.environ.get("JAVA_HOME"), Path(sys.prefix) / "jdk")
    javas = javas_for(pyspark.__version__)
    for java in (*(Path(home) / "bin" / "java" for home in homes if home), shutil.which("java")):
        if java and (home := _home_if_supported(Path(java), javas)):
            return home
    raise Error(f"Spark needs Java {_either(javas)}, and none was found. Set JAVA_HOME, or run: {INSTALL_ADVICE}")


def _home_if_supported(java: Path, javas: tuple[str, ...]) -> Path | None:
    try:
        report = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    except OSError:
        return None
    properties = dict(re.findall(r"(java\.home|java\.specification\.version) = (.*)", report))
    supported = properties.get("java.specification.version", "").removeprefix("1.") in javas
    return Path(properties["java.home"]) if supported else None


if __name__ == "__main__":
    try:
        print(java_home())
    except Error as error:
        sys.exit(str(error))
