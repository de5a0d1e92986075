"""The order that verdicts give the finds that are left."""

import numpy as np

from sar_detect import Mission
from sar_detect.review.app import create_app
from tests.review.conftest import Card


def test_verdicts_move_their_look_alikes_and_drop_none(tmp_path):
    rock, coat, card = 0, 1, Card(tmp_path)
    card.add("a.jpg", (0.9, 0, rock), (0.8, 100, rock), (0.7, 200), (0.6, 300, coat), (0.2, 400, coat))
    card.add("b.jpg", (0.5, 500, coat), (0.55, 600, 2))
    client = create_app(card.folder).test_client()

    def order_after(number, verdict):
        sighting = card.find(number).shown[1].id
        client.post("/api/verdict", json={"sightings": [sighting], "verdict": verdict})
        return client.get("/api/mission?min_score=0.1").json["order"]

    assert client.get("/api/mission").json["order"] == []
    *strong, weak = order_after(1, "not")
    assert (strong[0], strong[-1], len(strong), type(weak)) == (3, 2, 5, str)
    assert order_after(4, "person") == [5, 3, 6, 2, weak]
    assert client.get("/api/alike", query_string={"id": card.first_sighting.id}).json == [2]
    client.post("/api/undo", json={})
    assert client.get("/api/mission").json["order"] == strong


def test_the_order_is_the_same_however_the_verdicts_came_about(tmp_path):
    card, rng = Card(tmp_path), np.random.default_rng(0)
    for photo in range(5):
        card.add("a.jpg", *((rng.uniform(0.3, 1), 100 * (4 * photo + n), rng.integers(4)) for n in range(4)))
    client, ids = create_app(card.folder).test_client(), [f.shown[1].id for f in Mission(card.folder).finds()]
    cursor = ""
    for _ in range(20):
        verdict = {"sightings": [str(rng.choice(ids))], "verdict": str(rng.choice(["not", "not", "person"]))}
        client.post("/api/undo" if rng.random() < 0.3 else "/api/verdict", json=verdict)
        answer = client.get(f"/api/mission?since={cursor}").json
        cursor = answer["cursor"]
        assert answer["order"] == create_app(card.folder).test_client().get("/api/mission").json["order"]
