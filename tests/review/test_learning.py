"""The order that verdicts give the finds that are left."""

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
