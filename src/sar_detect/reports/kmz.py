"""KMZ: the KML report, with each find's pictures in its balloon."""

from __future__ import annotations

import io
import zipfile

from sar_detect.reports.contents import Document, Report
from sar_detect.reports.features import all_features
from sar_detect.reports.maps import write_kml
from sar_detect.reports.pictures import lacking, pictured_entries, pictures_of

_MOST_PICTURES = 9  # of one find


def write_kmz(report: Report) -> Document:
    features, pictured = all_features(report), {entry.rank for entry in pictured_entries(report)}
    every = {f.id: pictures_of(report, f.entry) for f in features if f.entry and f.entry.rank in pictured}
    files, balloons = {}, {}
    for id_, (shown, others, _) in every.items():
        tags = []
        for number, picture in enumerate([*filter(None, [shown]), *others][:_MOST_PICTURES], 1):
            name = f"files/{id_}-{number}.jpg"
            files[name] = picture.jpeg
            width = 320 if number == 1 else 158
            tags.append(
                f'<img src="{name}" width="{width}" alt="{picture.caption}"/>' + "<br/>" * (number % 2)
            )
        balloons[id_] = f"<p>{''.join(tags)}</p>"
    kml, content = write_kml(features, report, balloons), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("doc.kml", kml.content, zipfile.ZIP_DEFLATED)  # viewers open the first KML file
        for name, jpeg in files.items():
            archive.writestr(name, jpeg)
    return Document(content.getvalue(), kml.notes + lacking(list(every.values())))
