"""DICOM stills and cines."""

from collections.abc import Iterator
from dataclasses import replace

from pydicom import Dataset

from edge_infer.errors import OtherModalityError
from edge_infer.sources.clip import Clip, ContentError
from edge_infer.sources.dicom.grey import ScanLevels
from edge_infer.sources.dicom.header import open_body, read_tags, word
from edge_infer.sources.dicom.pixels import PixelData
from edge_infer.sources.dicom.regions import scan_regions
from edge_infer.sources.dicom.times import FrameTimes
from edge_infer.sources.frame import Frame
from edge_infer.sources.packed import open_scan

# Converters and frame grabbers write OT, SC or nothing, whatever the picture shows.
UNSTATED_MODALITIES = {"OT", "SC", ""}


def _patient_key(header: Dataset) -> str | None:
    """Anonymisers often empty the PatientID, and a study is still of one patient."""
    return str(header.get("PatientID") or "").strip() or str(header.get("StudyInstanceUID") or "") or None


class DicomClip(Clip):
    """An ultrasound object, decoded a frame at a time."""

    _levels = ScanLevels

    def _read_header(self) -> None:
        with open_scan(self.path) as file:
            body, syntax = open_body(file)
            header = self._header = read_tags(body)
            self._check_modality(word(header, "Modality"))
            if "DirectoryRecordSequence" in header:
                raise OtherModalityError(self.path, "is a DICOM index with no pixels; give its folder instead")
            if "PixelDataProviderURL" in header:
                raise ContentError("is a DICOM file that keeps its pixels on a server, from which nothing is fetched")
            if not all(isinstance(side, int) and side for side in (header.get("Rows"), header.get("Columns"))):
                raise ContentError("is a DICOM file with no pixels, or is cut short")
            self._check_size(header.Columns, header.Rows)
            self._pixels = PixelData(header, syntax, body)
        self._times = FrameTimes(header)
        self._video = self._open_video() if self._pixels.is_video else None
        self.frame_count_hint = self._pixels.count
        self.rate_assumed = self._pixels.count > 1 and not self._times.stated
        if self._video:
            self.frame_count_hint = self._video.frame_count_hint or self._pixels.count
            self.rate_assumed = self._video.rate_assumed and not self._times.stated
        self.patient_key = _patient_key(header)

    def _check_modality(self, modality: str) -> None:
        if modality not in {"US", *UNSTATED_MODALITIES}:
            raise OtherModalityError(self.path, f"is DICOM of modality {modality[:16]!r}, not ultrasound")

    def _open_video(self) -> Clip:
        from edge_infer.sources.dicom.video import DicomVideo  # PyAV is slow to import, and seldom needed

        return DicomVideo(self.path, self._pixels.start)

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        header = self._header
        region, other_regions = scan_regions(header)
        frames = self._video_frames(self._video, indices) if self._video else self._stored_frames(indices)
        for frame in frames:
            fits = frame.image.shape == (header.Rows, header.Columns)  # a video can have been scaled or turned
            yield replace(frame, region=region, other_regions=other_regions) if fits else frame

    def _video_frames(self, video: Clip, indices: list[int] | None) -> Iterator[Frame]:
        held = 0
        for frame in video.frames(indices):
            held += 1
            yield replace(frame, time_s=self._times.time_s(frame.index)) if video.rate_assumed else frame
        if indices is None and held < self._pixels.count:
            raise self._pixels.miscounted(held)

    def _stored_frames(self, indices: list[int] | None) -> Iterator[Frame]:
        levels = self._levels(self._header)
        with open_scan(self.path) as file:
            body, _ = open_body(file)
            for index, stored in self._pixels.frames(body, indices):
                yield Frame(levels.grey(stored), index, self._times.time_s(index))

    def _describe(self, error: Exception) -> str:
        # pydicom's messages can quote the file's bytes, and those can be a patient's name.
        return f"is a DICOM file that is damaged, cut short or has no pixels ({type(error).__name__})"
