"""The embedded server is as closed as the gateway, and there is one for each home."""

import json
import stat
import sys

import httpx
import psutil
import pytest

from imageloop.embedded.server import BLOCKED_IN_BROWSERS, FLAGS, read_record
from tests.support.machine import ROOT, TOKEN
from tests.support.models import until

RUNS = "/api/v1/namespaces/default/workflows"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def ui_of(machine):
    return f"http://127.0.0.1:{read_record(machine.home).ui_port}"


def status_of(url, **options):
    try:  # With no certificates to load, which takes longer than the call
        return httpx.get(url, timeout=60, verify=False, **options).status_code
    except httpx.TransportError:
        return None


def servers_of(machine):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if f"{machine.home}/embedded/temporal.db" in (each.info["cmdline"] or [])]


def test_no_port_of_the_server_lists_runs_and_only_one_that_browsers_refuse_gives_counters(service):
    server = service.machine.server()
    ports = {each.laddr.port for each in server.net_connections() if each.status == psutil.CONN_LISTEN}
    answering = {
        (port, path)
        for port in ports
        for path in ("/", RUNS, "/namespaces/default/workflows", "/metrics", "/debug/pprof/")
        for host in (f"127.0.0.1:{port}", "rebound.example")
        if status_of(f"http://127.0.0.1:{port}{path}", headers={"Host": host}) == 200
    }

    assert read_record(service.machine.home).http_port in ports
    assert [(port in BLOCKED_IN_BROWSERS, path) for port, path in answering] == [(True, "/metrics")]


def test_the_servers_nexus_route_starts_no_run(service):
    route = "namespaces/default/task-queues/imageloop/nexus-services/ImageLoop/run"
    url = f"http://127.0.0.1:{read_record(service.machine.home).http_port}/{route}"

    answer = httpx.post(url, json={"prompt": "a circle"}, timeout=60)

    assert answer.status_code == 403 and "Nexus endpoint" in answer.text


def test_temporals_ui_wants_the_gateways_token(service):
    runs = ui_of(service.machine) + RUNS
    signed_in = httpx.post(f"{service.url}/login", data={"token": TOKEN}).cookies

    assert [
        status_of(runs),
        status_of(runs, auth=("me", "wrong")),
        status_of(f"{ui_of(service.machine)}/login"),
    ] == [401] * 3
    assert [
        status_of(runs, headers=BEARER),
        status_of(runs, auth=("me", TOKEN)),
        status_of(runs, cookies=signed_in),
    ] == [200] * 3
    assert status_of(runs, headers=BEARER | {"Origin": "http://other.example"}) == 403


def test_a_new_home_is_its_owners_alone(service):
    assert stat.S_IMODE(service.machine.home.stat().st_mode) == 0o700


def test_commits_are_synced_here_and_in_compose(service):
    compose = (ROOT / "docker-compose.yml").read_text()

    assert "--sqlite-pragma=synchronous=FULL" in service.machine.server().cmdline()
    assert [flag for flag in FLAGS if flag not in compose] == []


@pytest.mark.slow
def test_with_no_token_the_ui_refuses_other_hosts_and_it_closes_when_a_gateway_brings_a_token(machine):
    machine.temporal()
    ui = ui_of(machine)

    assert status_of(ui + RUNS) == 200 and status_of(ui + RUNS, headers={"Host": "rebound.example"}) == 403
    assert "<!doctype html>" in httpx.get(ui, timeout=60).text.lower()

    machine.serve("--no-worker", IMAGELOOP_API_TOKEN=TOKEN)
    until(lambda: status_of(ui + RUNS) == 401)
    assert status_of(ui + RUNS, headers=BEARER) == 200


@pytest.mark.slow
def test_a_server_whose_users_are_all_killed_stops(machine):
    machine.temporal()
    assert servers_of(machine)

    machine.processes[0].kill()

    until(lambda: not servers_of(machine), 60)


@pytest.mark.skipif(sys.platform == "win32", reason="it makes a symbolic link")
def test_a_home_has_one_server_under_any_spelling_and_with_a_damaged_record(machine):
    address, record = machine.temporal(), machine.home / "embedded" / "server.json"
    (machine.folder / "link").symlink_to(machine.home)
    record.write_bytes(record.read_bytes()[:20])

    listed = machine.run("list", IMAGELOOP_HOME="../machine/link")

    assert (listed.returncode, listed.err) == (0, "No runs.\n")
    assert machine.address == address and len(servers_of(machine)) == 1


@pytest.mark.slow
def test_a_server_that_the_first_release_left_open_is_replaced_by_a_closed_one(machine):
    machine.temporal()
    record, binary = read_record(machine.home), machine.server().cmdline()[0]
    machine.processes[0].terminate()
    machine.processes[0].finished()
    ports = f"--port={record.port}", f"--ui-port={record.ui_port}"
    old = machine.launch(
        binary, "server", "start-dev", "--db-filename", machine.home / "embedded/temporal.db", *ports
    )
    left = {"port": record.port, "ui_port": record.ui_port, "pid": old.pid}
    (machine.home / "embedded" / "server.json").write_text(json.dumps(left))
    until(lambda: status_of(ui_of(machine) + RUNS) == 200, 60)

    machine.serve("--no-worker", IMAGELOOP_API_TOKEN=TOKEN)

    assert old.poll() is not None and status_of(ui_of(machine) + RUNS) == 401
