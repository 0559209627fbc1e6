import httpx
import pytest

from imageloop.storage.manifests import manifest_key


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_with_every_small_file_cut_short_only_the_run_whose_manifest_is_hurt_is_lost(machine, models):
    machine.env["IMAGELOOP_CRITIC__RATE_PER_MINUTE"] = "600"
    for run_id in ("hurt", "whole"):
        assert machine.run("run", "a cat", "--id", run_id).returncode == 0
    spared = ("pictures/", manifest_key("whole"), "embedded/temporal.db")
    files = {
        path.relative_to(machine.home).as_posix(): path for path in machine.home.rglob("*") if path.is_file()
    }
    assert {"search", "limits", "work", "embedded"} <= {name.partition("/")[0] for name in files}
    for path in [path for name, path in files.items() if not name.startswith(spared)]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    calls = models.count()

    again = machine.run("run", "a cat", "--id", "hurt")
    assert again.returncode == 1 and manifest_key("hurt") in again.err and models.count() == calls

    service = machine.serve()
    home, hurt = (httpx.get(service.url + path, timeout=60) for path in ("/", "/v1/runs/hurt"))
    assert home.status_code == 200 and "whole" in home.text and manifest_key("hurt") in hurt.text
    assert (new := machine.run("run", "a cat", "--id", "new")).returncode == 0, new.err
    pruned = machine.run("prune", "--older-than", "0s")
    assert sorted(pruned.out.split()) == ["new", "whole"] and manifest_key("hurt") in pruned.err
