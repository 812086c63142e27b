"""Configurations for tests, as dotted keys. Their bucket is the emulator's."""

import os

from pipeline.config import load_settings
from tests.support.gcs import Emulator

ROOT = f"{Emulator.url}/root"
PROJECT = {
    "name": "photos",
    "root": ROOT,
    "data.source": f"{Emulator.url}/photos",
    "cloud.image": "registry.example/everlens:1",
    "cloud.project": "my-project",
    "cloud.region": "us-central1",
}


def project(server=None, **sections):
    """`project(server, root="/data", cloud={"volume": "shared"})`"""
    keys = PROJECT | ({"cloud.endpoint": server.url} if server else {})
    for section, value in sections.items():
        keys |= (
            {f"{section}.{key}": inner for key, inner in value.items()}
            if isinstance(value, dict)
            else {section: value}
        )
    return keys


def overrides(keys):
    return [f"{key}={value}" for key, value in keys.items() if value is not None]


def settings_of(server=None, **sections):
    return load_settings(os.devnull, overrides(project(server, **sections)))
