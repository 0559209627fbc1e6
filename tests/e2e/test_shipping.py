"""What users install and start: the wheel, the git URL and docker-compose.yml."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from imageloop.embedded.binary import conda_program, temporal_binary
from imageloop.embedded.server import FLAGS
from tests.support.machine import ROOT, Machine, free_port
from tests.support.models import until


def test_compose_tunes_temporal_as_the_embedded_server_does_and_publishes_only_on_loopback():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]

    assert set(FLAGS) <= set(services["temporal"]["command"])
    assert {port.split(":")[0] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_draws_with_no_temporal_at_hand(tmp_path, source):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
        )
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    scripts = tmp_path / "venv" / "bin"
    subprocess.run([scripts / "pip", "install", "-q", "--no-compile", target], check=True)

    bare = {"PATH": str(scripts), "XDG_CACHE_HOME": str(tmp_path / "cache"), "IMAGELOOP_PROFILE": "sandbox"}
    with Machine(tmp_path / "user", **bare) as machine:
        run = machine.launch(
            scripts / "imageloop", "run", "a circle", "--id", "a", "--max-rounds", 9
        ).finished(400)
        assert run.returncode == 0 and Path(run.out.strip()).exists(), run.err
        assert machine.launch(scripts / "imageloop", "report", "a").finished().returncode == 0


@pytest.mark.slow
def test_composes_services_work_together_as_local_processes(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / ".env").write_text("IMAGELOOP_PROFILE=sandbox\n")
    compose = asyncio.run(conda_program("docker-compose", "docker-compose"))
    config = subprocess.run(
        [compose, "config"], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout

    # What Docker would provide: host names, ports of their own, and volumes.
    ports = {port: str(free_port()) for port in ("7233", "8233", "8000", "9464")}
    places = {"temporal:7233": "127.0.0.1:7233", "0.0.0.0": "127.0.0.1"} | ports
    for old, new in (places | {"/home/temporal": str(tmp_path), ": /data": f": {tmp_path}/data"}).items():
        config = config.replace(old, new)
    services = yaml.safe_load(config)["services"]
    programs = {"temporal": [asyncio.run(temporal_binary())], "python": [sys.executable]}

    with Machine(tmp_path / "docker") as docker, Machine(tmp_path / "host") as host:
        for name in ("temporal", "worker", "gateway"):
            program = programs.get(name, [sys.executable, ROOT / "starter.py"])
            docker.launch(*program, *services[name]["command"], **services[name].get("environment", {}))
            _, checker, *arguments = services[name]["healthcheck"]["test"]
            check = [*programs[checker], *arguments]
            until(lambda check=check: docker.launch(*check).finished().returncode == 0, 90)

        run = host.run(
            "run", "a circle", "--id", "a", "--max-rounds", 9, TEMPORAL_ADDRESS=f"localhost:{ports['7233']}"
        )
        assert run.returncode == 0 and Path(run.out.strip()).parent == host.folder
        in_ui = httpx.get(f"http://127.0.0.1:{ports['8233']}/api/v1/namespaces/default/workflows/a").json()
        assert in_ui["workflowExecutionInfo"]["status"] == "WORKFLOW_EXECUTION_STATUS_COMPLETED"

        url, token = (
            f"http://127.0.0.1:{ports['8000']}/v1/runs/a/image",
            (tmp_path / "data/api-token").read_text(),
        )
        assert httpx.get(url).status_code == 401
        assert httpx.get(url, headers={"Authorization": f"Bearer {token.strip()}"}).status_code == 200
