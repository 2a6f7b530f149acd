"""DICOM files. `clip` reads ultrasound and `film` radiographs; each other module interprets one part of a file."""
