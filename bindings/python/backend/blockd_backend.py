"""Builds the wheel with maturin, after adding the two commands and the Spark connector."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin
import spark_jar

Settings = dict[str, Any] | None

# Named in pyproject.toml. It exists only here, so a bare maturin fails and leaves no daemon out.
_DATA = Path("blockd.data")


@contextmanager
def _scripts_directory() -> Iterator[Path]:
    (_DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        yield _DATA / "scripts"
    finally:
        shutil.rmtree(_DATA)


def _build(*flags: str) -> list[dict[str, Any]]:
    command = ["cargo", "build", *flags, "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command).splitlines())
    return [message for message in messages if message["reason"] == "compiler-artifact"]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return ["pyspark==4.3.*"] if spark_jar.has_java() else []


def prepare_metadata_for_build_wheel(directory: str, config_settings: Settings = None) -> str:
    with _scripts_directory():
        return str(maturin.prepare_metadata_for_build_wheel(directory))


def build_sdist(directory: str, config_settings: Settings = None) -> str:
    with _scripts_directory():
        return str(maturin.build_sdist(directory))


def build_wheel(
    directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """`--config-settings profile=dev` builds quickly, for tests."""
    flags = ["--locked", f"--profile={(config_settings or {}).get('profile', 'release')}"]
    # The clients are built apart, since RocksDB's initialisers would delay their every start.
    clients = ["--no-default-features", "--features=blockd/blockctl"]
    packages = ["--package=blockd", "--package=blockd-python", "--package=blockd-spark"]
    artifacts = [
        *_build(*flags, "--workspace", "--bin=blockd"),
        *_build(*flags, *clients, *packages, "--lib", "--bin=blockctl"),
    ]
    with _scripts_directory() as scripts:
        for built in artifacts:
            if program := built["executable"]:
                shutil.copy(program, scripts)
            elif built["target"]["name"] == "blockd_spark":
                spark_jar.build(Path(built["filenames"][0]))
        settings = {"maturin.build-args": " ".join([*flags, *clients])}
        return str(maturin.build_wheel(directory, settings, metadata_directory))
