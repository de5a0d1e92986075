"""What a volunteer does after installing. .ci/windows runs it in the installed Python."""

import json
import math
import subprocess
import threading
import time
import urllib.parse
import urllib.request
import winreg
from pathlib import Path

import numpy as np
import psutil
import pythoncom
import rasterio
import win32process
from win32com.shell import shell, shellcon

from sar_detect.files import write_atomically
from sar_detect.geo.plane import Plane
from sar_detect.mission.mission import Mission
from sar_detect.reports.formats import FORMATS
from sar_detect.sources.photos import read_photo
from sar_detect.synthetic.flight import write_flight
from sar_detect.synthetic.panning import pan, write_video

ONE_DRIVE = Path.home() / "OneDrive - SAR team"
OPENED = Path("C:/opened.txt")  # the addresses that the default browser was given
CARD, DEM = Path("E:/"), ONE_DRIVE / "høyde 山.tif"
START_S = time.monotonic()


def say(text):
    print(f"{time.monotonic() - START_S:3.0f} s: {text}", flush=True)


def wait_for(condition):
    deadline_s = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.1)
    return result


def ask(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            is_json = answer.headers.get_content_type() == "application/json"
            return json.load(answer) if is_json else answer.read()
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{url}: {error.code} {error.read()}") from None


def stand_in_for_the_browser():
    with winreg.CreateKey(winreg.HKEY_CLASSES_ROOT, r"http\shell\open") as key:
        winreg.SetValue(key, "command", winreg.REG_SZ, f"cmd.exe /c echo %1 >{OPENED}")


def double_click():
    """Gives the address that the browser is sent to, and the process. Wine 8 cannot open a shortcut."""
    link = pythoncom.CoCreateInstance(
        shell.CLSID_ShellLink, None, pythoncom.CLSCTX_INPROC_SERVER, shell.IID_IShellLinkW
    )
    link.QueryInterface(pythoncom.IID_IPersistFile).Load(str(ONE_DRIVE / "Desktop" / "sar-detect.lnk"))
    assert Path(link.GetIconLocation()[0]).is_file()
    OPENED.unlink(missing_ok=True)
    started = shell.ShellExecuteEx(
        fMask=shellcon.SEE_MASK_NOCLOSEPROCESS,
        lpFile=shell.SHGetPathFromIDListW(link.GetIDList()),
        lpDirectory=link.GetWorkingDirectory(),
    )
    process = psutil.Process(win32process.GetProcessId(started["hProcess"]))
    return wait_for(lambda: OPENED.exists() and OPENED.read_text().strip()), process


def wait_for_end(*processes):
    wait_for(lambda: not {process.pid for process in processes} & set(psutil.pids()))


def run_script(name):
    command = ["cmd", "/c", f"install\\{name}-windows.cmd"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)


def write_card():
    folder = CARD / "DCIM" / "100 Søk 山"
    flight = write_flight(folder)
    write_video(folder / "VIDÉO.MP4", pan(read_photo(flight.photos[3])[:600, :640], 480, 12))
    lat, lon = flight.people_lat_lon[0]
    grid = rasterio.Affine(1e-4, 0, lon - 0.01, 0, -1e-4, lat + 0.01)
    with rasterio.open(DEM, "w", "GTiff", 200, 200, 1, "EPSG:4326", grid, "float32") as file:
        file.write(np.full((200, 200), 300, np.float32), 1)
    return flight


def finished(search):
    state = wait_for(lambda: (state := ask(search)) and not state["is_running"] and state)
    assert not any(state[key] for key in ("problem", "is_unfinished", "left")), state
    return state


def replace_what_is_being_read():
    path = ONE_DRIVE / "read.txt"
    path.write_bytes(b"old")
    threading.Timer(0.3, path.open("rb").close).start()
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def main():
    replace_what_is_being_read()
    flight = write_card()
    stand_in_for_the_browser()
    app, launcher = double_click()
    assert b"page/" in ask(app) and double_click()[0] == app
    say("The shortcut opens the page, and a second double-click opens the same one")
    for script in (run_script("install"), run_script("uninstall")):
        assert script.returncode == 1 and b"It is running" in script.stdout, script

    start = ask(app + "api/start")
    assert Path(start["home"]) == ONE_DRIVE / "Documents" / "sar-detect", start
    (card,) = start["cards"]
    assert ask(app + "api/folder?" + urllib.parse.urlencode({"path": flight.area.parent}))["photos"] == 10
    id_ = ask(app + "api/searches", {"path": card["path"]})["id"]
    search, review = f"{app}api/searches/{id_}", f"{app}search/{id_}/"
    state = wait_for(
        lambda: (state := ask(search)) and (state["pictures"] or not state["is_running"]) and state
    )
    assert state["is_running"], state
    *_, server, worker = launcher.children(recursive=True)  # each has started the next
    server.kill()
    wait_for_end(launcher, server, worker)
    say("Killed, and its search ended with it")

    again, launcher = double_click()
    assert again == app
    state = ask(search)
    assert state["is_unfinished"] and state["pictures"] and state["left"], state
    ask(search + "/resume", {})
    ask(search + "/area", {"path": str(flight.area)})
    say(f"Resumed, with {state['left']} of {state['files']} files left")
    assert finished(search)["files"] == 11
    ask(search + "/colour", {"colour": "red"})
    ask(search + "/dem", {"path": str(DEM), "takeoff": flight.people_lat_lon[0]})
    folder = Path(finished(search)["folder"])
    assert (folder / "survey.sqlite").exists()
    records = Mission(folder).records.values()
    missed = {Path(record.source).name: record.reason for record in records if record.status != "searched"}
    assert list(missed) == [flight.photos[-1].name], missed  # the blurred one
    assert any(record.source.endswith("VIDÉO.MP4") for record in records)

    mission = ask(review + "api/mission")
    placed = [find for find in mission["finds"] if find["lat"] and find["score"] >= mission["min_score"]]
    people = []
    for lat, lon in flight.people_lat_lon:
        distances_m = np.hypot(*Plane(lat, lon).to_metres(np.array([(f["lon"], f["lat"]) for f in placed])).T)
        people += [placed[distances_m.argmin()]] * bool(distances_m.min() < 1.5)
    say(f"{len(people)} of {len(flight.people_lat_lon)} people are found, and placed within 1.5 m")
    assert len(people) >= 5

    person, note = people[0], "Куртка rød 山"
    ids = [sighting["id"] for sighting in person["sightings"]]
    assert ask(review + "crop?" + urllib.parse.urlencode({"id": ids[0]})).startswith(b"\xff\xd8")
    ask(review + "api/verdict", {"sightings": ids, "verdict": "person", "note": note})
    assert ask(review + "api/map")["gaps"]
    column = int((person["lon"] / 360 + 0.5) * 2**20)
    row = int((0.5 - math.asinh(math.tan(math.radians(person["lat"]))) / math.tau) * 2**20)
    assert len(ask(f"{review}tiles/photos/20/{column}/{row}")) > 2000
    exports = {name: ask(f"{review}export/{name}") for name in FORMATS}
    assert all(exports.values()) and note in json.dumps(exports["caltopo"], ensure_ascii=False)
    assert all(note.encode() in exports[name] for name in ("csv", "gpx", "kml", "sheet"))
    say(f"A verdict and its note are in the exports, of {len(exports)} kinds")

    ask(app + "api/quit", {})
    wait_for_end(launcher)
    assert "Traceback" not in (folder.parent / "app.log").read_text("utf-8")
    script = run_script("install")
    assert script.returncode == 0, script
    say("Quit, and installed again, from the project's folder")


if __name__ == "__main__":
    main()
